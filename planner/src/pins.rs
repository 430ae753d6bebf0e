//! The decisions of the search, one for each move, in the form that a pinned plan stores.

use serde::{Deserialize, Serialize};

use crate::{Axis, Caching, Exec, Format, NodeId, Regime, Sweep};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub choice: PinnedChoice,
    /// The copies that are released before it.
    pub releases: Vec<Caching>,
    /// The copies that it reads.
    pub reads: Vec<Caching>,
    pub spills_from: Option<u64>,
    pub selects_in_rounds: bool,
    pub reads_in_place: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PinnedChoice {
    Steps,
    Copy(Vec<Caching>),
    Pass(PinnedPass),
    Loop {
        node: NodeId,
        /// The invariants that it computes again in each iteration. The others are kept.
        recomputes: Vec<NodeId>,
        body: Vec<Pin>,
    },
    Tensors {
        pack_columns: u64,
        classes: Vec<PinnedClass>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PinnedClass {
    pub band: usize,
    pub regime: Regime,
    /// The most columns and tensors of a pack that it takes.
    pub columns: u64,
    pub tensors: usize,
    pub body: Vec<Pin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PinnedPass {
    pub axis: Axis,
    pub targets: Vec<NodeId>,
    pub sweep: Sweep,
    pub format: Format,
    pub block: [u64; 2],
    pub exec: Exec,
    /// Those of this process. On the cluster, the size of a job follows from the budget.
    pub threads: usize,
    /// Only on the cluster is it a choice.
    pub task_length: Option<u64>,
    pub group_slices: u64,
    #[serde(default)]
    pub partition_bytes: u64,
    #[serde(default)]
    pub selects_at_once: bool,
}

impl Pin {
    /// Visits every node that it names.
    pub fn each_node(&mut self, visit: &mut dyn FnMut(&mut NodeId)) {
        for caching in self.releases.iter_mut().chain(&mut self.reads) {
            visit(&mut caching.node);
        }
        match &mut self.choice {
            PinnedChoice::Steps => {}
            PinnedChoice::Copy(cachings) => cachings.iter_mut().for_each(|it| visit(&mut it.node)),
            PinnedChoice::Pass(pass) => pass.targets.iter_mut().for_each(visit),
            PinnedChoice::Loop { node, recomputes, body } => {
                visit(node);
                recomputes.iter_mut().for_each(&mut *visit);
                body.iter_mut().for_each(|pin| pin.each_node(visit));
            }
            PinnedChoice::Tensors { classes, .. } => {
                let pins = classes.iter_mut().flat_map(|class| &mut class.body);
                pins.for_each(|pin| pin.each_node(visit));
            }
        }
    }
}
