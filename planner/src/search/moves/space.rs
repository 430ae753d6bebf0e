//! The states of the search in one scope, and what can be done in each.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::{
    Axis, Domain, Graph, Kind, NodeId, Op, Problem, Scope, Sweep,
    geometry::MOST_ROWS_AT_ONCE,
    search::{
        placement::{Method, Placement},
        topology::{Role, Topology},
    },
};

/// The goals that are reached, and the values that have a copy.
pub(in crate::search) type Done = FixedBitSet;

pub(super) const AXES: [Axis; 2] = [Axis::Columns, Axis::Rows];

/// The whole program, or the body of one loop.
#[derive(Clone, Copy)]
pub(in crate::search) struct Space<'p> {
    pub placement: Placement<'p>,
    pub topology: &'p Topology<'p>,
    pub problem: &'p Problem,
    pub graph: &'p Graph,
    pub scope: Scope,
    pub members: &'p [NodeId],
    /// What is held beside its kept values: the copies of inputs, and the values of the scopes around it.
    pub outside_kib: u64,
}

/// What the open goals of a state still need.
pub(super) struct Frontier {
    pub needed: FixedBitSet,
    /// The values that element-wise work alone can make from what is stored.
    pub is_whole: FixedBitSet,
}

impl<'p> Space<'p> {
    pub fn of_program(placement: Placement<'p>) -> Self {
        let topology @ &Topology { problem, graph, .. } = placement.topology;
        let members = &topology.members[&0];
        Self { placement, topology, problem, graph, scope: 0, members, outside_kib: 0 }
    }

    /// The body of a loop.
    pub fn inside(&self, repeat: NodeId, outside_kib: u64) -> Self {
        let scope = self.topology.body(repeat).expect("it is a loop");
        Self { scope, members: &self.topology.members[&scope], outside_kib, ..*self }
    }

    /// Whether it is no loop's body, and so may make, move and release copies.
    pub fn is_outermost(&self) -> bool {
        self.scope == 0
    }

    pub fn selecting_in_rounds(&self, selects_in_rounds: bool) -> Self {
        let method = Method { selects_in_rounds, ..self.placement.method };
        Self { placement: Placement { method, ..self.placement }, ..*self }
    }

    /// All that the bodies of some loops can need, and those of the loops in them.
    pub fn read_by(&self, loops: impl Iterator<Item = NodeId>) -> FixedBitSet {
        let mut all = FixedBitSet::with_capacity(self.graph.ids().len());
        let mut pending = loops.collect_vec();
        while let Some(repeat) = pending.pop() {
            let inside = self.inside(repeat, 0);
            all.extend(inside.members.iter().copied());
            pending.extend(inside.loops());
        }
        all
    }

    fn is_goal(&self, id: NodeId) -> bool {
        self.topology.is_goal(id)
    }

    /// Whether it belongs to a scope around this one.
    pub(super) fn is_outside(&self, id: NodeId) -> bool {
        self.graph[id].scope != self.scope || self.topology.is_given(id)
    }

    pub fn needed(&self, done: &Done) -> FixedBitSet {
        let mut needed = FixedBitSet::with_capacity(done.len());
        for &id in self.members.iter().rev().filter(|&&id| !done[id]) {
            if needed[id] || self.is_goal(id) {
                needed.insert(id);
                for &operand in &self.topology.operands[id] {
                    needed.insert(operand);
                }
            }
        }
        needed
    }

    pub(super) fn frontier(&self, done: &Done) -> Frontier {
        let needed = self.needed(done);
        let mut is_whole = done.clone();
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

    /// The domain of the next pass, or nothing at the end. Carried tensors come last, when
    /// nothing is kept any more.
    pub fn open_domain(&self, done: &Done) -> Option<Domain> {
        let open = self.members.iter().filter(|&&id| self.is_goal(id) && !done[id]);
        open.map(|&id| self.graph[id].domain).min_by_key(|&domain| domain == Domain::Carried)
    }

    /// What is stored before any work.
    pub fn head(&self) -> Done {
        let mut done = FixedBitSet::with_capacity(self.graph.ids().len());
        let is_stored = |&id: &NodeId| {
            self.is_outside(id) && self.topology.roles[id] != Role::Inline
                || matches!(self.graph[id].op, Op::Carried(_))
        };
        done.extend(self.members.iter().copied().filter(is_stored));
        done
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
    pub fn ready_loops(&self, done: &Done) -> Vec<NodeId> {
        let mut open = self.loops().filter(|&id| !done[id]).collect_vec();
        if !open.is_empty() {
            let is_whole = self.frontier(done).is_whole;
            open.retain(|&id| self.has_operands(id, &is_whole));
        }
        open
    }

    /// The goal of a sweep by tensors, if that has all that it needs.
    pub fn ready_sweep(&self, done: &Done) -> Option<NodeId> {
        let goal = self.topology.split()?.last_output;
        let is_open = self.scope == 0 && self.topology.roles[goal] == Role::Deferred && !done[goal];
        (is_open && self.has_operands(goal, done)).then_some(goal)
    }

    /// What a pass could finish: aggregates, and stacks to write or to store. A pass takes any
    /// subset, and computes whatever else those need on the way.
    pub fn targets(&self, done: &Done, axis: Axis, domain: Domain) -> Vec<NodeId> {
        let Frontier { needed, is_whole } = self.frontier(done);
        let mut is_usable = is_whole.clone();
        let mut targets = Vec::new();
        for id in needed.ones().filter(|&id| !done[id] && self.graph[id].domain == domain) {
            let node = &self.graph[id];
            let needs_whole_rows =
                || node.op.reduction().is_some() && self.topology.needs_one_task(id);
            if !self.has_operands(id, &is_usable) || axis == Axis::Columns && needs_whole_rows() {
                continue;
            }
            // A pass by rows gathers the columns of a stack, and a step those of a vector.
            if node.op == Op::GatherColumns && node.kind != axis.along() {
                continue;
            }
            if self.topology.roles[id] == Role::Deferred || self.waits_for_pass(id, &is_whole) {
                continue;
            }
            let is_in_blocks = node.kind == axis.along() || node.kind == Kind::Stack;
            if is_in_blocks && !node.op.is_made_in_store() {
                is_usable.insert(id);
            }
            let is_stored = matches!(self.topology.roles[id], Role::Goal | Role::Kept);
            if node.op.is_aggregate() || node.kind == Kind::Stack && is_stored {
                targets.push(id);
            }
        }
        targets
    }

    /// Whether it reduces the tensors of a `per_column` value that is whole. That is work for a step, unless
    /// a pass that reduces tensors takes it along.
    pub(super) fn waits_for_pass(&self, id: NodeId, is_whole: &FixedBitSet) -> bool {
        self.graph[id].op.is_within_tensors()
            && self.topology.swept(id) == Kind::PerColumn
            && self.has_operands(id, is_whole)
    }

    /// Whether an aggregate across rows needs no state, if it gets all its rows together.
    pub fn can_fold_at_once(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        matches!(node.op, Op::AcrossRows { is_grouped: false, .. })
            && node.kind.has_columns()
            && (1..=MOST_ROWS_AT_ONCE).contains(&self.topology.rows(self.topology.operands[id][0]))
            && self.placement.infos(id).all(|info| info.folds_at_once)
    }

    /// Returns the copies that the runtime is to free.
    pub(super) fn drop_unneeded(&self, done: &mut Done) -> Vec<NodeId> {
        let needed = self.needed(done);
        let mut unneeded = done.difference(&needed).filter(|&id| !self.is_goal(id)).collect_vec();
        for &id in &unneeded {
            done.remove(id);
        }
        unneeded.retain(|&id| !self.is_outside(id) && self.graph[id].kind != Kind::Scalar);
        unneeded
    }

    /// The values of a state that take room in this scope.
    pub fn copies(&self, done: &Done) -> impl Iterator<Item = NodeId> {
        done.ones().filter(|&id| self.topology.has_value(id) && !self.is_outside(id))
    }

    /// The memory of some kept values.
    pub fn kept_kib(&self, copies: impl Iterator<Item = NodeId>) -> u64 {
        (copies.map(|id| self.placement.kept_bytes(id)).sum::<f64>() / 1024.0).ceil() as u64
    }

    /// All that is held beside these kept values, with them. It is a whole number of KiB.
    pub fn resident_bytes(&self, copies: impl Iterator<Item = NodeId>) -> f64 {
        let kib = [self.kept_kib(copies), self.topology.resident_kib, self.outside_kib];
        kib.into_iter().map(|kib| kib as f64 * 1024.0).sum()
    }
}
