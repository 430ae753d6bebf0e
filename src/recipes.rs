use aggplan_planner::language::Predecessor;

use crate::{Program, Result, error::position};

/// A program that comes with aggplan. Nothing treats it differently from a user's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Recipe {
    name: &'static str,
    source: &'static str,
}

macro_rules! recipes {
    ($($name:literal),*) => {
        &[$(Recipe { name: $name, source: include_str!(concat!("../recipes/", $name, ".agg")) }),*]
    };
}

/// Each recipe that has been corrected, with the identity of a program that a release had under its
/// name. A plan or a loop that was stored for that program is outdated, and no mistake of the user's.
const CORRECTED: [(&str, u32); 16] = [
    ("trimmed_mean", 3_408_912_040),
    ("clipped_mean", 3_127_304_003),
    ("centered_clip", 244_635_459),
    ("geometric_median", 1_930_897_707),
    ("krum", 1_538_740_263),
    ("bulyan", 786_510_493),
    ("fedavgm", 75_774_476),
    ("fedadam", 922_555_475),
    ("fedyogi", 1_472_997_542),
    ("fedadagrad", 4_228_109_435),
    ("task_arithmetic", 4_147_445_717),
    ("ties", 2_961_540_986),
    ("dare", 3_063_097_282),
    ("kmeans", 1_438_687_749),
    ("logistic_regression", 39_719_927),
    ("linear_regression", 1_896_118_715),
];

/// Each recipe that has gained optional inputs, with the program that a release had under its name.
/// What was stored for that program serves a job that gives none of the new inputs.
const EXTENDED: [(&str, Predecessor); 3] = [
    ("sum", Predecessor { identity: 1_198_463_780, inputs: 1 }),
    ("mean", Predecessor { identity: 189_624_627, inputs: 2 }),
    ("median", Predecessor { identity: 498_548_349, inputs: 1 }),
];

impl Recipe {
    /// Every recipe.
    pub fn all() -> &'static [Recipe] {
        recipes![
            "sum",
            "mean",
            "median",
            "quantile",
            "trimmed_mean",
            "ema",
            "stats",
            "histogram",
            "covariance",
            "clipped_mean",
            "centered_clip",
            "geometric_median",
            "krum",
            "bulyan",
            "mixed_median",
            "fedavgm",
            "fedadam",
            "fedyogi",
            "fedadagrad",
            "fednova",
            "qfedavg",
            "dp_fedavg",
            "task_arithmetic",
            "ties",
            "dare",
            "dare_linear",
            "dare_ties",
            "breadcrumbs",
            "breadcrumbs_ties",
            "della",
            "della_linear",
            "linear",
            "slerp",
            "nuslerp",
            "multislerp",
            "karcher",
            "model_stock",
            "sce",
            "arcee_fusion",
            "nearswap",
            "ram",
            "ramplus_tl",
            "passthrough",
            "compare",
            "pca",
            "kmeans",
            "gaussian_mixture",
            "pagerank",
            "logistic_regression",
            "linear_regression"
        ]
    }

    /// The recipe of this name.
    pub fn named(name: &str) -> Result<Recipe> {
        Ok(Self::all()[position("recipe", name, Self::all().iter().map(Recipe::name))?])
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it computes, in one line.
    pub fn summary(&self) -> &'static str {
        self.source.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Its text, which starts with its help.
    pub fn source(&self) -> &'static str {
        self.source
    }

    /// Its program.
    pub fn program(&self) -> Result<Program> {
        let corrected = CORRECTED.iter().filter(|(name, _)| *name == self.name);
        let identities: Vec<u32> = corrected.map(|&(_, identity)| identity).collect();
        let extended = EXTENDED.iter().filter(|(name, _)| *name == self.name);
        let predecessors: Vec<_> = extended.map(|&(_, predecessor)| predecessor).collect();
        let program = Program::parse_named(self.name, self.source)?;
        Ok(program.correcting(&identities).extending(&predecessors))
    }
}
