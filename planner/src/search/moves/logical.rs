//! A pass or a step before it is configured: what it computes, keeps and frees.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{
    scheduling::schedule,
    space::{Done, Frontier, Space},
};
use crate::{
    Axis, Domain, Kind, NodeId, Op, Schedule,
    search::{
        placement::Method,
        topology::{Role, Topology},
    },
};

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
    pub after: Done,
}

impl LogicalPass {
    /// Whether it reads or holds a value.
    pub fn takes(&self, id: NodeId) -> bool {
        self.schedule.reads.contains(&id) || self.schedule.holds.contains(&id)
    }

    pub fn can_select_in_rounds(&self, topology: &Topology<'_>) -> bool {
        self.computes.iter().any(|&id| topology.can_select_in_rounds(id))
    }

    /// What matters to it of the method of a space.
    pub fn own_part_of(&self, space: &Space<'_>) -> Method {
        let Space { placement, topology, .. } = *space;
        let offers = placement.offers;
        let method = placement.method;
        let taken = self.schedule.reads.iter().filter(|&&id| topology.input(id).is_none());
        let values = taken.chain(&self.schedule.holds).chain(&self.keeps).copied();
        let spilled = values.filter(|&id| topology.is_spilled_from(id, method.spills_from));
        let serving = offers.serving(method.reads, |id| self.takes(id));
        Method {
            reads: serving.with(method.reads.among(offers.binding)),
            spills_from: spilled.map(|id| topology.bytes(id) as u64).min(),
            selects_in_rounds: method.selects_in_rounds && self.can_select_in_rounds(topology),
            reads_in_place: method.reads_in_place && !self.schedule.holds.is_empty(),
        }
    }

    /// The one that finishes these targets.
    pub(super) fn finishing(
        space: &Space<'_>,
        done: &Done,
        axis: Axis,
        targets: &[NodeId],
    ) -> Self {
        let topology = space.topology;
        let mut computed = computed_for(space, done, axis, targets);
        let mut finished = targets.to_vec();
        if targets.iter().any(|&id| topology.swept(id) == Kind::Stack) {
            finished.extend(followers(space, done, axis, &computed));
            if axis == Axis::Columns
                && targets.iter().any(|&id| space.graph[id].op.is_within_tensors())
            {
                let Frontier { needed, is_whole } = space.frontier(done);
                finished.extend(
                    needed.difference(done).filter(|&id| space.waits_for_pass(id, &is_whole)),
                );
            }
            computed = computed_for(space, done, axis, &finished);
        }
        finished.sort_unstable();
        let mut after = done.clone();
        after.extend(finished.iter().copied());
        after.extend(computed.ones().flat_map(|id| topology.direct_outputs[id].iter().copied()));
        let mut releases = space.drop_unneeded(&mut after);
        releases.retain(|&id| done[id]);
        let keeps =
            finished.into_iter().filter(|&id| after[id] && topology.has_value(id)).collect_vec();
        Self {
            axis,
            domain: space.graph[targets[0]].domain,
            schedule: schedule(space, axis, &computed, &keeps),
            targets: targets.into(),
            computes: computed.ones().filter(|&id| topology.has_value(id)).collect(),
            beside: space.copies(done).chain(keeps.iter().copied()).collect(),
            keeps,
            releases,
            after,
        }
    }

    /// The step that makes whole some of `all` the vectors which a pass needs across its sweep.
    pub(super) fn preparing(
        space: &Space<'_>,
        done: &Done,
        axis: Axis,
        values: &[NodeId],
        all: &[NodeId],
    ) -> Self {
        let computed = computed_for(space, done, axis, values);
        Self {
            axis,
            domain: Domain::Computed,
            schedule: schedule(space, axis, &computed, values),
            targets: Vec::new(),
            computes: computed.ones().filter(|&id| space.topology.has_value(id)).collect(),
            keeps: values.into(),
            releases: Vec::new(),
            beside: space.copies(done).chain(all.iter().copied()).collect(),
            after: done.clone(),
        }
    }
}

/// The targets, and what they need that is made block by block.
fn computed_for(space: &Space<'_>, done: &Done, axis: Axis, targets: &[NodeId]) -> FixedBitSet {
    let is_input = |id: NodeId| matches!(space.graph[id].op, Op::Input(_));
    let is_made_on_the_way = |id: NodeId| {
        let kind = space.graph[id].kind;
        (kind == axis.along() || kind == Kind::Stack) && !done[id] && !is_input(id)
    };
    let mut computed = FixedBitSet::with_capacity(done.len());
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
fn followers(space: &Space<'_>, done: &Done, axis: Axis, computed: &FixedBitSet) -> Vec<NodeId> {
    let Frontier { needed, is_whole: mut is_usable } = space.frontier(done);
    is_usable.extend(computed.ones().filter(|&id| space.graph[id].kind == axis.along()));
    let mut followers = Vec::new();
    for id in needed.ones().filter(|&id| !done[id] && space.topology.swept(id) == axis.along()) {
        let role = space.topology.roles[id];
        let is_element_wise =
            !space.graph[id].op.is_aggregate() && !matches!(role, Role::Given | Role::Deferred);
        if is_element_wise && space.has_operands(id, &is_usable) {
            is_usable.set(id, !space.graph[id].op.is_made_in_store());
            if role != Role::Inline {
                followers.push(id);
            }
        }
    }
    followers
}
