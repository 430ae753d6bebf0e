//! What every format of explain is made from.

use itertools::Itertools;

use super::why::RunnerUp;
use crate::{Change, Count, Location, Measured, Measurements, Part, Plan, TensorClass, Work};

/// A plan, with what else there is to say of it.
pub(super) struct Explanation<'p> {
    pub plan: &'p Plan,
    pub runners_up: Option<Vec<RunnerUp>>,
    pub measurements: Option<&'p Measurements>,
}

impl Explanation<'_> {
    /// The mean of a part's runs. In a run that was measured, a part that never ran has 0 of them.
    /// The work on packs is measured only by class, since packs run side by side.
    pub fn measured(&self, part: Part) -> Option<Measured> {
        if self.plan.tensor_classes().iter().any(|class| is_among(&class.body, part)) {
            return None;
        }
        Some(self.measurements?.get(&part).copied().unwrap_or_default().of_one_run())
    }
}

fn is_among(work: &[Work], part: Part) -> bool {
    work.iter().any(|work| match work {
        &Work::Node(id) => part == Part::Node(id),
        &Work::Convert(position) => part == Part::Conversion(position),
        Work::Loop(repeat) => part == Part::Iteration(repeat.node) || is_among(&repeat.body, part),
        Work::Release(_) | Work::Tensors(_) => false,
    })
}

/// What a plan node is called: passes and steps are numbered apart.
pub(super) fn title(plan: &Plan, id: usize) -> String {
    let is_pass = plan.nodes[id].schedule.scans_stack();
    let number =
        plan.nodes[..=id].iter().filter(|node| node.schedule.scans_stack() == is_pass).count();
    format!("{} {number}", if is_pass { "Pass" } else { "Step" })
}

pub(super) fn title_of_conversion(plan: &Plan, position: usize) -> String {
    let label = |id| plan.graph.label(id);
    match &plan.conversions[position].change {
        Change::Cache(cache) => format!("Cache of {}", label(cache.caching.node)),
        Change::ClusterCopy(copy) => {
            format!("Cluster's copy of {}", copy.nodes.iter().copied().map(label).join(", "))
        }
        Change::Move { node, to: Location::Disk, .. } => format!("Spill of {}", label(*node)),
        Change::Move { node, .. } => format!("Load of {}", label(*node)),
    }
}

pub(super) fn title_of_class(class: &TensorClass) -> String {
    let tensors: usize = class.packs.iter().map(|pack| pack.tensors.len()).sum();
    format!("By tensors, {} of them", Count(tensors as u64))
}

pub(super) fn in_words(location: Location) -> &'static str {
    match location {
        Location::Memory => "in memory",
        Location::Disk => "on disk",
        Location::Cluster => "on the cluster",
    }
}
