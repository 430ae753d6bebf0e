//! The states of the search in one scope, and what can be done in each.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::{
    Axis, Domain, Graph, Kind, NodeId, Op, Problem, Scope, Sweep,
    search::{
        placement::Placement,
        topology::{Role, Topology},
    },
};

/// The goals that are reached, and the values that have a copy.
pub(in crate::search) type State = FixedBitSet;

pub(super) const AXES: [Axis; 2] = [Axis::Columns, Axis::Rows];

/// The whole program, or the body of one loop.
pub(in crate::search) struct Space<'p> {
    pub placement: &'p Placement<'p>,
    pub topology: &'p Topology<'p>,
    pub problem: &'p Problem,
    pub graph: &'p Graph,
    pub scope: Scope,
    pub members: &'p [NodeId],
    /// What the scopes around this one hold while it runs.
    pub outside_kib: u64,
}

/// What the open goals of a state still need.
pub(super) struct Frontier {
    pub needed: FixedBitSet,
    /// The values that element-wise work alone can make from what is stored.
    pub is_whole: FixedBitSet,
}

impl<'p> Space<'p> {
    pub fn of_program(placement: &'p Placement<'p>) -> Self {
        let topology @ &Topology { problem, graph, .. } = placement.topology;
        let members = &topology.members[&0];
        Self { placement, topology, problem, graph, scope: 0, members, outside_kib: 0 }
    }

    /// The body of a loop.
    pub fn inside(&self, repeat: NodeId, outside_kib: u64) -> Self {
        let scope = self.topology.body(repeat).expect("it is a loop");
        Self { scope, members: &self.topology.members[&scope], outside_kib, ..*self }
    }

    fn is_goal(&self, id: NodeId) -> bool {
        self.topology.roles[id] == Role::Goal
    }

    /// Whether a scope around this one holds it.
    fn is_outside(&self, id: NodeId) -> bool {
        self.graph[id].scope != self.scope && self.topology.roles[id] != Role::Inline
    }

    pub fn needed(&self, state: &State) -> FixedBitSet {
        let mut needed = FixedBitSet::with_capacity(state.len());
        for &id in self.members.iter().rev().filter(|&&id| !state[id]) {
            if needed[id] || self.is_goal(id) {
                needed.insert(id);
                for &operand in &self.topology.operands[id] {
                    needed.insert(operand);
                }
            }
        }
        needed
    }

    pub(super) fn frontier(&self, state: &State) -> Frontier {
        let needed = self.needed(state);
        let mut is_whole = state.clone();
        for id in needed.ones() {
            if self.topology.roles[id] == Role::Inline && self.has_operands(id, &is_whole) {
                is_whole.insert(id);
            }
        }
        Frontier { needed, is_whole }
    }

    pub(super) fn has_operands(&self, id: NodeId, among: &FixedBitSet) -> bool {
        self.topology.operands[id].iter().all(|&operand| among[operand])
    }

    /// The domain of the next pass, or nothing in a final state. Carried tensors come last, when
    /// nothing is kept any more.
    pub fn open_domain(&self, state: &State) -> Option<Domain> {
        let open = self.members.iter().filter(|&&id| self.is_goal(id) && !state[id]);
        open.map(|&id| self.graph[id].domain).min_by_key(|&domain| domain == Domain::Carried)
    }

    /// What is stored before any work.
    pub fn head(&self) -> State {
        let mut state = FixedBitSet::with_capacity(self.graph.ids().len());
        let is_stored =
            |&id: &NodeId| self.is_outside(id) || matches!(self.graph[id].op, Op::Carried(_));
        state.extend(self.members.iter().copied().filter(is_stored));
        state
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> + Clone + use<'p> {
        let constraints = self.placement.constraints;
        let allows = move |sweep| constraints.allow_sweep(sweep);
        AXES.into_iter().filter(move |axis| allows(axis.sweep()) || allows(Sweep::Panels))
    }

    pub fn loops(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().copied().filter(|&id| self.topology.body(id).is_some())
    }

    /// The loops that have all that they need.
    pub fn ready_loops(&self, state: &State) -> impl Iterator<Item = NodeId> {
        self.loops().filter(|&id| !state[id] && self.has_operands(id, state))
    }

    /// What a pass could finish: aggregates, and stacks to write or to store. A pass takes any
    /// subset, and computes whatever else those need on the way.
    pub fn targets(&self, state: &State, axis: Axis, domain: Domain) -> Vec<NodeId> {
        let Frontier { needed, is_whole: mut is_usable } = self.frontier(state);
        let mut targets = Vec::new();
        for id in needed.ones().filter(|&id| !state[id] && self.graph[id].domain == domain) {
            let node = &self.graph[id];
            let needs_whole_rows =
                || node.op.reduction().is_some() && self.topology.needs_one_task(id);
            if !self.has_operands(id, &is_usable) || axis == Axis::Columns && needs_whole_rows() {
                continue;
            }
            if node.kind == axis.along() || node.kind == Kind::Stack {
                is_usable.insert(id);
            }
            let is_stored = matches!(self.topology.roles[id], Role::Goal | Role::Kept);
            if node.op.is_aggregate() || node.kind == Kind::Stack && is_stored {
                targets.push(id);
            }
        }
        targets
    }

    /// Returns the copies that the runtime is to free.
    pub(super) fn drop_unneeded(&self, state: &mut State) -> Vec<NodeId> {
        let needed = self.needed(state);
        let mut unneeded = state.difference(&needed).filter(|&id| !self.is_goal(id)).collect_vec();
        for &id in &unneeded {
            state.remove(id);
        }
        unneeded.retain(|&id| !self.is_outside(id) && self.graph[id].kind != Kind::Scalar);
        unneeded
    }

    /// The values of a state that take room in this scope.
    pub(super) fn copies(&self, state: &State) -> impl Iterator<Item = NodeId> {
        state.ones().filter(|&id| self.topology.has_value(id) && !self.is_outside(id))
    }

    /// All that is held beside these copies, with them.
    pub fn resident_bytes(&self, copies: impl Iterator<Item = NodeId>) -> f64 {
        copies.map(|id| self.placement.kept_bytes[id]).sum::<f64>()
            + self.placement.resident_bytes
            + self.outside_kib as f64 * 1024.0
    }
}
