//! Versions 1 and 2 of a pinned plan, in which one strategy of caches and spills holds for all the work.

use serde::Deserialize;

use super::{Input, Pinned};
use crate::{
    Axis, Caching, Format, Location, NodeId, Rewrite,
    copies::SparseStack,
    pins::{Pin, PinnedChoice, PinnedPass},
};

#[derive(Deserialize)]
pub(super) struct OldPlan {
    program: u32,
    identity: Option<u32>,
    inputs: Vec<Input>,
    rewrite: Option<Rewrite>,
    staging: Option<Location>,
    strategy: Strategy,
    work: Vec<OldPin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    caches: Vec<OldCaching>,
    spills_from: Option<u64>,
    selects_in_rounds: bool,
    reads_in_place: bool,
    cluster_copy: Option<Axis>,
}

/// With 0 eighths and a density, each pass converts what it reads.
#[derive(Deserialize)]
struct OldCaching {
    node: NodeId,
    eighths: u8,
    location: Location,
    density: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldPin {
    Pass(PinnedPass),
    Loop { node: NodeId, body: Vec<OldPin> },
}

impl OldPlan {
    /// The same plan, with every copy made after the first steps.
    pub fn migrated(self) -> Pinned {
        let Self { program, identity, inputs, rewrite, staging, strategy, work } = self;
        let mut work = strategy.pins(work);
        let copies = strategy.copies().map(|it| strategy.pin(PinnedChoice::Copy(vec![it])));
        work.splice(1..1, copies);
        let mut caches = strategy.caches.iter();
        let sparse =
            caches.find_map(|it| Some(SparseStack { node: it.node, density: it.density? }));
        Pinned { program, identity, inputs, rewrite, staging, is_surveyed: false, sparse, work }
    }
}

impl Strategy {
    fn copies(&self) -> impl Iterator<Item = Caching> {
        let in_process = self.caches.iter().filter(|old| old.eighths > 0).map(|old| Caching {
            eighths: old.eighths,
            format: if old.density.is_some() { Format::Sparse } else { Format::Dense },
            location: old.location,
            ..Caching::whole(old.node)
        });
        // Which inputs the cluster keeps follows from the axis alone.
        let on_cluster = self.cluster_copy.map(|axis| Caching {
            location: Location::Cluster,
            cut: Some(axis),
            ..Caching::whole(0)
        });
        in_process.chain(on_cluster)
    }

    fn pin(&self, choice: PinnedChoice) -> Pin {
        Pin {
            choice,
            releases: Vec::new(),
            reads: self.copies().collect(),
            spills_from: self.spills_from,
            selects_in_rounds: self.selects_in_rounds,
            reads_in_place: self.reads_in_place,
        }
    }

    /// Those of one scope.
    fn pins(&self, work: Vec<OldPin>) -> Vec<Pin> {
        let choice = |old| match old {
            OldPin::Pass(pass) => PinnedChoice::Pass(pass),
            OldPin::Loop { node, body } => {
                PinnedChoice::Loop { node, recomputes: Vec::new(), body: self.pins(body) }
            }
        };
        let choices = [PinnedChoice::Steps].into_iter().chain(work.into_iter().map(choice));
        choices.map(|choice| self.pin(choice)).collect()
    }
}
