//! What can be done next, once some goals are reached and some values are stored. Nothing here has a
//! cost, or depends on where a value lies.

mod logical;
mod scheduling;
mod space;

use std::rc::Rc;

use itertools::Itertools;
pub(super) use logical::LogicalPass;
use space::{AXES, Frontier};
pub(super) use space::{Done, Space};

use super::topology::Role;
use crate::{Axis, Constraint, Domain, Kind, NodeId, Op};

/// What a move does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Choice {
    /// The steps that need no pass before them. Every scope starts with these.
    Steps,
    /// Makes the copies of this offer.
    Copy(usize),
    Pass(Axis, Vec<NodeId>),
    Loop {
        node: NodeId,
        /// The invariants that each iteration computes again from the inputs. The others are kept.
        recomputes: Vec<NodeId>,
    },
    /// The sweep by tensors, which this goal stands for.
    Tensors(NodeId),
}

/// A sweep by tensors, before its packs have plans.
pub(super) struct LogicalSweep {
    /// The values that are held while it runs.
    pub beside: Vec<NodeId>,
    pub releases: Vec<NodeId>,
}

/// A loop, before its body has a plan.
#[derive(Clone)]
pub(super) struct LogicalLoop {
    pub node: NodeId,
    /// What its body starts with.
    pub head: Done,
    /// The values of its own scope that are held while it runs.
    pub beside: Vec<NodeId>,
    pub releases: Vec<NodeId>,
}

#[derive(Clone)]
pub(super) enum Logical {
    Pass(Rc<LogicalPass>),
    Loop(Rc<LogicalLoop>),
    Tensors(Rc<LogicalSweep>),
}

/// A pass or a loop, with the steps before and after it.
pub(super) struct Move {
    pub parts: Vec<Logical>,
    pub next: Done,
}

impl Move {
    /// Its passes and steps, without those of a loop's body.
    pub fn sweeps(&self) -> impl Iterator<Item = &LogicalPass> {
        self.parts.iter().filter_map(|part| match part {
            Logical::Pass(pass) => Some(&**pass),
            Logical::Loop(_) | Logical::Tensors(_) => None,
        })
    }

    /// The one of its sweeps that scans a stack.
    pub fn pass(&self) -> Option<&LogicalPass> {
        self.sweeps().find(|pass| pass.schedule.scans_stack())
    }
}

impl Space<'_> {
    /// Where a choice leads, unless a constraint forbids it.
    pub fn advance(&self, done: &Done, choice: &Choice) -> Option<Move> {
        match choice {
            Choice::Steps => Some(self.steps(Vec::new(), done.clone())),
            Choice::Copy(_) => Some(Move { parts: Vec::new(), next: done.clone() }),
            Choice::Pass(axis, targets) => self.pass(done, *axis, targets),
            Choice::Loop { node, recomputes } => Some(self.repeat(done, *node, recomputes)),
            &Choice::Tensors(goal) => {
                let mut next = done.clone();
                next.insert(goal);
                let releases = self.drop_unneeded(&mut next);
                let sweep = LogicalSweep { beside: self.copies(done).collect(), releases };
                Some(self.steps(vec![Logical::Tensors(sweep.into())], next))
            }
        }
    }

    /// The sweep by tensors and each loop, if they are ready. A loop's `per_row` invariants are kept or
    /// recomputed together, and so are its `per_column` ones.
    pub fn loop_choices(&self, done: &Done) -> Vec<Choice> {
        let mut choices = Vec::from_iter(self.ready_sweep(done).map(Choice::Tensors));
        for node in self.ready_loops(done) {
            let of_kind = |axis: Axis| {
                let open = self.open_invariants(done, node);
                open.filter(|&id| self.graph[id].kind == axis.along()).collect_vec()
            };
            let groups = AXES.into_iter().map(of_kind).filter(|group| !group.is_empty());
            let recomputed = groups.powerset().map(|groups| groups.into_iter().flatten().sorted());
            choices.extend(recomputed.map(|it| Choice::Loop { node, recomputes: it.collect() }));
        }
        choices
    }

    /// The invariants of a loop that this scope may keep for it, and has not.
    fn open_invariants(&self, done: &Done, repeat: NodeId) -> impl Iterator<Item = NodeId> {
        let is_open = |&id: &NodeId| {
            self.topology.roles[id] == Role::Inline && !done[id] && !self.is_outside(id)
        };
        self.topology.operands[repeat].iter().copied().filter(is_open)
    }

    /// A loop, after the steps that keep its invariants.
    fn repeat(&self, done: &Done, node: NodeId, recomputes: &[NodeId]) -> Move {
        let mut parts = Vec::new();
        let mut next = done.clone();
        for axis in AXES {
            let is_kept =
                |id: &NodeId| self.graph[*id].kind == axis.along() && !recomputes.contains(id);
            let kept = self.open_invariants(done, node).filter(is_kept).collect_vec();
            if !kept.is_empty() {
                let step = LogicalPass::preparing(self, &next, axis, &kept, &kept);
                parts.push(Logical::Pass(step.into()));
                next.extend(kept);
            }
        }
        let mut head = self.inside(node, 0).head();
        for &id in &self.topology.operands[node] {
            if self.topology.roles[id] == Role::Inline && next[id] {
                head.insert(id);
            }
            // The body takes over the first values, and leaves the last ones.
            if matches!(self.graph[id].op, Op::Enter(_)) {
                next.remove(id);
            }
        }
        let beside = self.copies(&next).collect();
        next.insert(node);
        next.extend(self.topology.consumers[node].iter().copied());
        let releases = self.drop_unneeded(&mut next);
        parts.push(Logical::Loop(LogicalLoop { node, head, beside, releases }.into()));
        self.steps(parts, next)
    }

    /// A pass with its steps, unless a constraint forbids it.
    fn pass(&self, done: &Done, axis: Axis, targets: &[NodeId]) -> Option<Move> {
        let mut pass = LogicalPass::finishing(self, done, axis, targets);
        let reduces_stack = |id: NodeId| {
            let op = &self.graph[id].op;
            op.is_aggregate() && !op.is_gather() && self.topology.swept(id) == Kind::Stack
        };
        if self.placement.constraints.has(Constraint::NoSharing)
            && pass.computes.iter().filter(|&&id| reduces_stack(id)).count() > 1
        {
            return None;
        }
        let unstored = pass.schedule.holds.iter().copied().filter(|&id| !done[id]).collect_vec();
        // Each input has a step of its own, which is left out where the input is read in place.
        let (inputs, made): (Vec<_>, Vec<_>) =
            unstored.iter().partition(|&&id| self.topology.input(id).is_some());
        let mut parts = Vec::new();
        for values in inputs.chunks(1).chain([&made[..]]).filter(|values| !values.is_empty()) {
            let step = LogicalPass::preparing(self, done, axis.other(), values, &unstored);
            parts.push(Logical::Pass(step.into()));
        }
        pass.beside.extend(&unstored);
        pass.releases.extend(unstored);
        let next = pass.after.clone();
        parts.push(Logical::Pass(pass.into()));
        Some(self.steps(parts, next))
    }

    /// Adds the steps for all work that needs no stack. There is nothing to decide about them.
    fn steps(&self, mut parts: Vec<Logical>, mut done: Done) -> Move {
        loop {
            let ready = self.ready_without_pass(&done);
            let of_kind = |kind| {
                ready.iter().copied().filter(|&id| self.topology.swept(id) == kind).collect_vec()
            };
            // The runtime works out scalars as soon as it can, so their goals need no step.
            let scalars = of_kind(Kind::Scalar);
            if !scalars.is_empty() {
                done.extend(scalars);
                self.drop_unneeded(&mut done);
            }
            let mut axes = AXES.into_iter().map(|axis| (axis, of_kind(axis.along())));
            let Some((axis, targets)) = axes.find(|(_, targets)| !targets.is_empty()) else {
                return Move { parts, next: done };
            };
            let step = LogicalPass::finishing(self, &done, axis, &self.of_one_step(targets));
            done.clone_from(&step.after);
            parts.push(Logical::Pass(step.into()));
        }
    }

    /// What is to be written or stored, and needs only values that are whole.
    fn ready_without_pass(&self, done: &Done) -> Vec<NodeId> {
        let Frontier { needed, is_whole } = self.frontier(done);
        let is_ready = |id: NodeId| {
            matches!(self.topology.roles[id], Role::Goal | Role::Kept)
                && self.topology.body(id).is_none()
                && self.has_operands(id, &is_whole)
        };
        let mut ready = needed.ones().filter(|&id| !done[id] && is_ready(id)).collect_vec();
        let waits = |&id: &NodeId| self.waits_for_pass(id, &is_whole);
        if ready.iter().any(waits) && self.can_reduce_tensors_by_columns(done) {
            ready.retain(|id| !waits(id));
        }
        ready
    }

    fn can_reduce_tensors_by_columns(&self, done: &Done) -> bool {
        let targets = self.targets(done, Axis::Columns, Domain::Computed);
        self.axes().contains(&Axis::Columns)
            && targets.into_iter().any(|id| self.graph[id].op.is_within_tensors())
    }

    /// Those of some ready targets that the next step takes.
    fn of_one_step(&self, mut targets: Vec<NodeId>) -> Vec<NodeId> {
        // An aggregate that holds all its values goes alone, so that two never add up.
        if let Some(&alone) = targets.iter().find(|&&id| self.topology.needs_one_task(id)) {
            return vec![alone];
        }
        // Reductions within tensors need their tasks cut otherwise than those within rows.
        let is_within_tensors = |id: &NodeId| self.graph[*id].op.is_within_tensors();
        if targets.iter().any(is_within_tensors) {
            targets.retain(is_within_tensors);
        }
        targets
    }
}
