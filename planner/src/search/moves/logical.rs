//! A pass or a step before it is configured: what it computes, keeps and frees.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{
    scheduling::schedule,
    space::{Frontier, Space, State},
};
use crate::{Axis, Domain, Kind, NodeId, Op, Schedule, search::topology::Role};

/// A pass or a step, before it has a block size, a format and an exec type.
pub(in crate::search) struct LogicalPass {
    pub axis: Axis,
    pub domain: Domain,
    pub schedule: Schedule,
    pub targets: Vec<NodeId>,
    pub computes: Vec<NodeId>,
    pub keeps: Vec<NodeId>,
    pub releases: Vec<NodeId>,
    /// The copies of its scope that there are while it runs.
    pub beside: Vec<NodeId>,
    pub after: State,
}

impl LogicalPass {
    /// The one that finishes these targets.
    pub(super) fn finishing(
        space: &Space<'_>,
        state: &State,
        axis: Axis,
        targets: &[NodeId],
    ) -> Self {
        let topology = space.topology;
        let mut computed = computed_for(space, state, axis, targets);
        let mut finished = targets.to_vec();
        if targets.iter().any(|&id| topology.swept(id) == Kind::Stack) {
            finished.extend(followers(space, state, axis, &computed));
            computed = computed_for(space, state, axis, &finished);
        }
        finished.sort_unstable();
        let mut after = state.clone();
        after.extend(finished.iter().copied());
        after.extend(computed.ones().flat_map(|id| topology.direct_outputs[id].iter().copied()));
        let mut releases = space.drop_unneeded(&mut after);
        releases.retain(|&id| state[id]);
        let keeps =
            finished.into_iter().filter(|&id| after[id] && topology.has_value(id)).collect_vec();
        Self {
            axis,
            domain: space.graph[targets[0]].domain,
            schedule: schedule(space, axis, &computed, &keeps),
            targets: targets.into(),
            computes: computed.ones().filter(|&id| topology.has_value(id)).collect(),
            beside: space.copies(state).chain(keeps.iter().copied()).collect(),
            keeps,
            releases,
            after,
        }
    }

    /// The step that makes whole some of `all` the vectors which a pass needs across its sweep.
    pub(super) fn preparing(
        space: &Space<'_>,
        state: &State,
        axis: Axis,
        values: &[NodeId],
        all: &[NodeId],
    ) -> Self {
        let computed = computed_for(space, state, axis, values);
        Self {
            axis,
            domain: Domain::Computed,
            schedule: schedule(space, axis, &computed, values),
            targets: Vec::new(),
            computes: computed.ones().filter(|&id| space.topology.has_value(id)).collect(),
            keeps: values.into(),
            releases: Vec::new(),
            beside: space.copies(state).chain(all.iter().copied()).collect(),
            after: state.clone(),
        }
    }
}

/// The targets, and what they need that is made block by block.
fn computed_for(space: &Space<'_>, state: &State, axis: Axis, targets: &[NodeId]) -> FixedBitSet {
    let is_input = |id: NodeId| matches!(space.graph[id].op, Op::Input(_));
    let is_made_on_the_way = |id: NodeId| {
        let kind = space.graph[id].kind;
        (kind == axis.along() || kind == Kind::Stack) && !state[id] && !is_input(id)
    };
    let mut computed = FixedBitSet::with_capacity(state.len());
    let mut pending = targets.iter().copied().filter(|&id| !is_input(id)).collect_vec();
    while let Some(id) = pending.pop() {
        if !computed.put(id) {
            pending
                .extend(space.topology.operands[id].iter().filter(|&&it| is_made_on_the_way(it)));
        }
    }
    computed
}

/// The vectors to be written or stored that element-wise work makes from what a pass computes.
/// Leaving one to a later step would only mean keeping its operands.
fn followers(space: &Space<'_>, state: &State, axis: Axis, computed: &FixedBitSet) -> Vec<NodeId> {
    let Frontier { needed, is_whole: mut is_usable } = space.frontier(state);
    is_usable.extend(computed.ones().filter(|&id| space.graph[id].kind == axis.along()));
    let mut followers = Vec::new();
    for id in needed.ones().filter(|&id| !state[id] && space.topology.swept(id) == axis.along()) {
        let role = space.topology.roles[id];
        let is_element_wise = !space.graph[id].op.is_aggregate() && role != Role::Given;
        if is_element_wise && space.has_operands(id, &is_usable) {
            is_usable.insert(id);
            if role != Role::Inline {
                followers.push(id);
            }
        }
    }
    followers
}
