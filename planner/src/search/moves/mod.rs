//! The moves that lead from one state of the search to the next. Nothing here has a cost.

mod logical;
mod scheduling;
mod space;

use std::rc::Rc;

use itertools::Itertools;
pub(super) use logical::LogicalPass;
use space::{AXES, Frontier};
pub(super) use space::{Space, State};

use super::topology::Role;
use crate::{Axis, Constraint, Kind, NodeId, Op};

/// What the search decides in one state.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Choice {
    Pass(Axis, Vec<NodeId>),
    Loop(NodeId),
}

/// A loop, before its body has a plan.
#[derive(Clone)]
pub(super) struct LogicalLoop {
    pub node: NodeId,
    pub outside_kib: u64,
    pub releases: Vec<NodeId>,
}

/// A pass or a loop, with the steps before and after it.
pub(super) struct Move {
    /// It runs before the sweeps.
    pub repeat: Option<LogicalLoop>,
    pub sweeps: Sweeps,
}

/// A pass and its steps, or steps alone. They are the same under every strategy, unless it selects in rounds.
#[derive(Clone)]
pub(super) struct Sweeps {
    pub passes: Rc<[Rc<LogicalPass>]>,
    pub next: State,
    /// Their number in the memo, if it has them.
    pub number: Option<usize>,
}

impl Move {
    /// The one of its sweeps that scans a stack.
    pub fn pass(&self) -> Option<&LogicalPass> {
        self.sweeps.passes.iter().map(Rc::as_ref).find(|pass| pass.schedule.scans_stack())
    }
}

impl Space<'_> {
    /// The steps that need no pass before them, and the state after them.
    pub fn start(&self) -> Move {
        self.placed(None, self.steps(Vec::new(), self.head()))
    }

    /// Where a choice leads, unless a constraint forbids it.
    pub fn advance(&self, state: &State, choice: &Choice) -> Option<Move> {
        match *choice {
            Choice::Pass(axis, ref targets) => {
                Some(self.placed(None, self.pass(state, axis, targets)?))
            }
            Choice::Loop(node) => {
                let (repeat, after) = self.repeat(state, node);
                Some(self.placed(Some(repeat), self.steps(Vec::new(), after)))
            }
        }
    }

    /// A move under this strategy, in which no step copies an input that is read in place.
    pub fn placed(&self, repeat: Option<LogicalLoop>, mut sweeps: Sweeps) -> Move {
        let is_needed = |pass: &Rc<LogicalPass>| !matches!(pass.keeps[..], [only] if self.placement.is_read_in_place(only));
        if !sweeps.passes.iter().all(is_needed) {
            sweeps.passes = sweeps.passes.iter().filter(|pass| is_needed(pass)).cloned().collect();
        }
        Move { repeat, sweeps }
    }

    /// A loop, and the state after it.
    pub fn repeat(&self, state: &State, node: NodeId) -> (LogicalLoop, State) {
        let mut next = state.clone();
        // The body takes over the first values, and leaves the last ones.
        for &id in &self.topology.operands[node] {
            if matches!(self.graph[id].op, Op::Enter(_)) {
                next.remove(id);
            }
        }
        let held = self.resident_bytes(self.copies(&next)) - self.placement.resident_bytes;
        next.insert(node);
        next.extend(self.topology.consumers[node].iter().copied());
        let releases = self.drop_unneeded(&mut next);
        (LogicalLoop { node, outside_kib: (held / 1024.0).ceil() as u64, releases }, next)
    }

    /// A pass with its steps, unless a constraint forbids it.
    pub fn pass(&self, state: &State, axis: Axis, targets: &[NodeId]) -> Option<Sweeps> {
        let mut pass = LogicalPass::finishing(self, state, axis, targets);
        let reduces_stack = |id: NodeId| {
            let op = &self.graph[id].op;
            op.is_aggregate() && *op != Op::Gather && self.topology.swept(id) == Kind::Stack
        };
        if self.placement.constraints.has(Constraint::NoSharing)
            && pass.computes.iter().filter(|&&id| reduces_stack(id)).count() > 1
        {
            return None;
        }
        let unstored = pass.schedule.holds.iter().copied().filter(|&id| !state[id]).collect_vec();
        // Each input has a step of its own, which is left out where the input is read in place.
        let (inputs, made): (Vec<_>, Vec<_>) =
            unstored.iter().partition(|&&id| self.topology.input(id).is_some());
        let mut passes = Vec::new();
        for values in inputs.chunks(1).chain([&made[..]]).filter(|values| !values.is_empty()) {
            passes
                .push(LogicalPass::preparing(self, state, axis.other(), values, &unstored).into());
        }
        pass.beside.extend(&unstored);
        pass.releases.extend(unstored);
        let next = pass.after.clone();
        passes.push(pass.into());
        Some(self.steps(passes, next))
    }

    /// Adds the steps for all work that needs no stack. There is nothing to decide about them.
    pub fn steps(&self, mut passes: Vec<Rc<LogicalPass>>, mut state: State) -> Sweeps {
        loop {
            let ready = self.ready_without_pass(&state);
            let of_kind = |kind| {
                ready.iter().copied().filter(|&id| self.topology.swept(id) == kind).collect_vec()
            };
            // The runtime works out scalars as soon as it can, so their goals need no step.
            let scalars = of_kind(Kind::Scalar);
            if !scalars.is_empty() {
                state.extend(scalars);
                self.drop_unneeded(&mut state);
            }
            let mut axes = AXES.into_iter().map(|axis| (axis, of_kind(axis.along())));
            let Some((axis, targets)) = axes.find(|(_, targets)| !targets.is_empty()) else {
                return Sweeps { passes: passes.into(), next: state, number: None };
            };
            let step = LogicalPass::finishing(self, &state, axis, &self.of_one_step(targets));
            state.clone_from(&step.after);
            passes.push(step.into());
        }
    }

    /// What is to be written or stored, and needs only values that are whole.
    fn ready_without_pass(&self, state: &State) -> Vec<NodeId> {
        let Frontier { needed, is_whole } = self.frontier(state);
        let is_ready = |id: NodeId| {
            matches!(self.topology.roles[id], Role::Goal | Role::Kept)
                && self.topology.body(id).is_none()
                && self.has_operands(id, &is_whole)
        };
        needed.ones().filter(|&id| !state[id] && is_ready(id)).collect()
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
