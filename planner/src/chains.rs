//! Joins consecutive element-wise instructions into chains.
//!
//! The runtime takes a short strip of values through all of a chain before it starts on the next strip.
//! So what only the chain reads never leaves the first cache.

use itertools::Itertools;

use crate::{Action, Graph, Instruction, Link, NodeId, Op, Schedule};

/// The most instructions of a chain.
pub const CHAIN_LENGTH: usize = 16;
/// The most values that a chain takes from outside.
pub const CHAIN_INPUTS: usize = 8;

impl Schedule {
    /// Gives each instruction that can be in a chain its link. Later scans read the `lasting` tiles.
    pub(crate) fn form_chains(&mut self, graph: &Graph, lasting: &[NodeId]) {
        for stage in &mut self.stages {
            link(graph, &mut stage.on_vectors);
            link(graph, &mut stage.on_tiles);
        }
        // A vector can be read by any later stage, and most tiles only by their own scan.
        let mut readers = vec![0; graph.ids().len()];
        let count = |readers: &mut [usize], all: &mut dyn Iterator<Item = &Instruction>| {
            readers.fill(0);
            for operand in all.flat_map(|it| &it.operands) {
                readers[operand.node] += 1;
            }
        };
        count(&mut readers, &mut self.instructions());
        for stage in &mut self.stages {
            mark_local(&mut stage.on_vectors, &readers);
        }
        for stage in &mut self.stages {
            count(&mut readers, &mut stage.on_tiles.iter());
            for &id in lasting {
                readers[id] += 1;
            }
            mark_local(&mut stage.on_tiles, &readers);
        }
    }

    /// The most strips that a chain works in: one for each input and each register of its own values.
    pub(crate) fn strips(&self) -> usize {
        let of_chain = |chain: &[Instruction]| {
            let local = chain.iter().filter(|it| it.is_local());
            inputs(chain).count() + local.map(|it| it.result).unique().count()
        };
        self.chains().filter(|chain| chain[0].link.is_some()).map(of_chain).max().unwrap_or(0)
    }
}

fn can_be_chained(graph: &Graph, instruction: &Instruction) -> bool {
    let node = &graph[instruction.node];
    let is_plain = matches!(
        node.op,
        Op::Unary(_)
            | Op::Binary(_)
            | Op::Where
            | Op::Spread
            | Op::Expand
            | Op::PerTensor(_)
            | Op::UpTo
    );
    is_plain
        && instruction.action == Action::Compute
        && node.kind.has_columns()
        && node.extra.is_none()
}

/// The values that some instructions read and do not compute.
fn inputs(chain: &[Instruction]) -> impl Iterator<Item = NodeId> {
    let operands = chain.iter().flat_map(|it| &it.operands).map(|operand| operand.node);
    operands.filter(|&id| chain.iter().all(|it| it.node != id)).unique()
}

fn link(graph: &Graph, all: &mut [Instruction]) {
    let mut first = 0;
    for at in 0..all.len() {
        if !can_be_chained(graph, &all[at]) {
            first = at + 1;
            continue;
        }
        let longer = &all[first..=at];
        let may_be_too_many = 3 * longer.len() > CHAIN_INPUTS;
        if longer.len() > CHAIN_LENGTH || may_be_too_many && inputs(longer).count() > CHAIN_INPUTS {
            first = at;
        }
        all[at].link = Some(Link { is_first: at == first, is_local: false });
    }
}

/// `readers` has for each value how often it is an operand.
fn mark_local(all: &mut [Instruction], readers: &[usize]) {
    for chain in all.chunk_by_mut(Instruction::is_chained_to) {
        for at in 0..chain.len() {
            let id = chain[at].node;
            let operands = chain[at..].iter().flat_map(|it| &it.operands);
            let is_local = operands.filter(|operand| operand.node == id).count() == readers[id];
            if let Some(link) = &mut chain[at].link {
                link.is_local = is_local;
            }
        }
    }
}
