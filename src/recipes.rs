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

impl Recipe {
    /// Every recipe.
    pub fn all() -> &'static [Recipe] {
        recipes![
            "sum",
            "mean",
            "median",
            "trimmed_mean",
            "ema",
            "stats",
            "clipped_mean",
            "centered_clip",
            "geometric_median",
            "krum",
            "bulyan",
            "fedavgm",
            "fedadam",
            "fedyogi",
            "fedadagrad",
            "task_arithmetic",
            "ties",
            "dare",
            "kmeans",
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
        Ok(Program::parse_named(self.name, self.source)?)
    }
}
