//! The states of the search in one scope, and the passes and loops that lead from one to the next.

use std::{collections::HashMap, rc::Rc};

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{
    scheduling::Draft,
    setting::Setting,
    topology::{Role, Topology},
};
use crate::{Axis, Constraint, Domain, Graph, Kind, NodeId, Op, Problem, Scope, Sweep};

/// The goals that are reached, and the values that have a copy.
pub(super) type State = FixedBitSet;

/// Moves are remembered up to this many instructions and copies, which is a few MiB.
const MOST_KNOWN: usize = 30_000;
const AXES: [Axis; 2] = [Axis::Columns, Axis::Rows];

/// The whole program, or the body of one loop.
pub(super) struct Space<'p> {
    pub setting: &'p Setting<'p>,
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

/// What the search decides in one state.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Choice {
    Pass(Axis, Vec<NodeId>),
    Loop(NodeId),
}

/// A loop, before its body has a plan.
#[derive(Clone)]
pub(super) struct LoopDraft {
    pub node: NodeId,
    pub outside_kib: u64,
    pub releases: Vec<NodeId>,
}

/// A pass or a loop, with the steps before and after it.
pub(super) struct Move {
    /// It runs before the drafts.
    pub repeats: Option<LoopDraft>,
    pub drafts: Rc<[Rc<Draft>]>,
    pub next: State,
}

/// The drafts that follow a state, with a choice or without one, and the state after them. Every
/// strategy has the same, unless it selects in rounds.
#[derive(Default)]
pub(super) struct KnownMoves {
    moves: HashMap<(Scope, bool, State, Option<Choice>), Option<Drafted>>,
    size: usize,
}

type Drafted = (Rc<[Rc<Draft>]>, State);

impl<'p> Space<'p> {
    pub fn new(setting: &'p Setting<'p>, scope: Scope, outside_kib: u64) -> Self {
        let topology @ &Topology { problem, graph, .. } = setting.topology;
        Self {
            setting,
            topology,
            problem,
            graph,
            scope,
            members: &topology.members[&scope],
            outside_kib,
        }
    }

    /// The body of a loop of this scope.
    pub fn inside(&self, repeat: NodeId, outside_kib: u64) -> Self {
        Self::new(self.setting, self.topology.body(repeat).expect("it is a loop"), outside_kib)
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
                self.topology.operands[id].iter().for_each(|&operand| needed.insert(operand));
            }
        }
        needed
    }

    pub fn frontier(&self, state: &State) -> Frontier {
        let (needed, mut is_whole) = (self.needed(state), state.clone());
        for id in needed.ones() {
            if self.topology.roles[id] == Role::Inline && self.all(id, &is_whole) {
                is_whole.insert(id);
            }
        }
        Frontier { needed, is_whole }
    }

    pub fn all(&self, id: NodeId, operands: &FixedBitSet) -> bool {
        self.topology.operands[id].iter().all(|&operand| operands[operand])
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

    /// The steps that need no pass before them, and the state after them.
    pub fn start(&self) -> Move {
        self.known(self.head(), None).expect("no constraint forbids a step")
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> + Clone + use<'p> {
        let constraints = self.setting.constraints;
        let allows = move |sweep| constraints.allow_sweep(sweep);
        AXES.into_iter().filter(move |axis| allows(axis.sweep()) || allows(Sweep::Panels))
    }

    pub fn loops(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().copied().filter(|&id| self.topology.body(id).is_some())
    }

    /// The loops that have all that they need.
    pub fn ready_loops(&self, state: &State) -> impl Iterator<Item = NodeId> {
        self.loops().filter(|&id| !state[id] && self.all(id, state))
    }

    /// What a pass could finish: aggregates, and stacks to write or to store. A pass takes any
    /// subset, and computes whatever else those need on the way.
    pub fn targets(&self, state: &State, axis: Axis, domain: Domain) -> Vec<NodeId> {
        let Frontier { needed, is_whole: mut is_usable } = self.frontier(state);
        let mut targets = Vec::new();
        for id in needed.ones().filter(|&id| !state[id] && self.graph[id].domain == domain) {
            let (node, role) = (&self.graph[id], self.topology.roles[id]);
            // A selection goes through a row several times, so one task must have all of it.
            if self.all(id, &is_usable)
                && (axis == Axis::Rows || !matches!(node.op, Op::Kth { .. }))
            {
                is_usable.set(
                    id,
                    is_usable[id] || node.kind == axis.along() || node.kind == Kind::Stack,
                );
                let is_stack = node.kind == Kind::Stack && matches!(role, Role::Goal | Role::Kept);
                targets.extend((node.op.is_aggregate() || is_stack).then_some(id));
            }
        }
        targets
    }

    /// Where a choice leads, unless a constraint forbids it.
    pub fn advance(&self, state: &State, choice: &Choice) -> Option<Move> {
        let &Choice::Loop(node) = choice else { return self.known(state.clone(), Some(choice)) };
        let mut next = state.clone();
        // The body takes over the first values, and leaves the last ones.
        let is_enter = |&&id: &&NodeId| matches!(self.graph[id].op, Op::Enter(_));
        self.topology.operands[node].iter().filter(is_enter).for_each(|&id| next.remove(id));
        let held = self.resident_bytes(self.copies(&next)) - self.setting.resident_bytes;
        next.insert(node);
        next.extend(self.topology.consumers[node].iter().copied());
        let releases = self.drop_unneeded(&mut next);
        let repeats =
            Some(LoopDraft { node, outside_kib: (held / 1024.0).ceil() as u64, releases });
        Some(Move { repeats, ..self.known(next, None)? })
    }

    fn known(&self, state: State, choice: Option<&Choice>) -> Option<Move> {
        let key = (self.scope, self.setting.strategy.selects_in_rounds, state, choice.cloned());
        let known = &mut *self.topology.known.borrow_mut();
        let drafted = known.moves.get(&key).cloned().unwrap_or_else(|| {
            let drafted = match choice {
                Some(Choice::Pass(axis, targets)) => self.pass(&key.2, *axis, targets),
                _ => Some(self.settled(Vec::new(), key.2.clone())),
            };
            let drafts = drafted.iter().flat_map(|(drafts, _)| drafts.iter());
            known.size += drafts
                .map(|it| 4 + it.schedule.instructions().count() + it.beside.len() / 8)
                .sum::<usize>();
            known.moves.extend((known.size < MOST_KNOWN).then(|| (key, drafted.clone())));
            drafted
        });
        let is_needed = |draft: &&Rc<Draft>| !matches!(draft.keeps[..], [only] if self.setting.is_read_in_place(only));
        drafted.map(|(drafts, next)| {
            let are_all_needed = drafts.iter().all(|draft| is_needed(&draft));
            let drafts = if are_all_needed {
                drafts
            } else {
                drafts.iter().filter(is_needed).cloned().collect()
            };
            Move { repeats: None, drafts, next }
        })
    }

    fn pass(&self, state: &State, axis: Axis, targets: &[NodeId]) -> Option<Drafted> {
        let (mut pass, graph) = (self.draft(state, axis, targets), self.graph);
        let is_of_stack = |&&id: &&NodeId| {
            graph[id].op.is_aggregate()
                && graph[id].op != Op::Gather
                && self.topology.swept(id) == Kind::Stack
        };
        if self.setting.constraints.has(Constraint::NoSharing)
            && pass.computes.iter().filter(is_of_stack).count() > 1
        {
            return None;
        }
        let mut drafts = Vec::new();
        let unstored = pass.schedule.holds.iter().copied().filter(|&id| !state[id]).collect_vec();
        // Each input has a step of its own, which is left out where the input is read in place.
        let (inputs, made): (Vec<_>, Vec<_>) =
            unstored.iter().partition(|&&id| self.topology.input(id).is_some());
        for values in inputs.chunks(1).chain([&made[..]]).filter(|values| !values.is_empty()) {
            drafts.push(self.draft_preparation(state, axis.other(), values, &unstored).into());
        }
        pass.beside.extend(&unstored);
        pass.releases.extend(unstored);
        let next = pass.after.clone();
        drafts.push(pass.into());
        Some(self.settled(drafts, next))
    }

    /// Adds the steps for all work that needs no stack. There is nothing to decide about them.
    fn settled(&self, mut drafts: Vec<Rc<Draft>>, mut next: State) -> Drafted {
        loop {
            let (state, topology) = (&mut next, self.topology);
            let Frontier { needed, is_whole } = self.frontier(state);
            let is_task = |id: NodeId| {
                matches!(topology.roles[id], Role::Goal | Role::Kept) && topology.body(id).is_none()
            };
            let ready =
                needed.ones().filter(|&id| !state[id] && is_task(id) && self.all(id, &is_whole));
            let ready = ready.collect_vec();
            let of_kind =
                |kind| ready.iter().copied().filter(move |&id| topology.swept(id) == kind);
            // The runtime works out scalars as soon as it can, so their goals need no step.
            if of_kind(Kind::Scalar).next().is_some() {
                state.extend(of_kind(Kind::Scalar));
                self.drop_unneeded(state);
            }
            let mut steps = AXES.iter().map(|&axis| (axis, of_kind(axis.along()).collect_vec()));
            let Some((axis, targets)) = steps.find(|(_, targets)| !targets.is_empty()) else {
                return (drafts.into(), next);
            };
            // An aggregate that holds all its values goes alone, so that two never add up.
            let holds_all = |id: &&NodeId| {
                self.problem.catalog.get(id).is_some_and(|infos| !infos[0].mergeable)
            };
            let targets = targets.iter().find(holds_all).map_or(&targets[..], std::slice::from_ref);
            let step = self.draft(state, axis, targets);
            state.clone_from(&step.after);
            drafts.push(step.into());
        }
    }

    /// Returns the copies that the runtime is to free.
    pub fn drop_unneeded(&self, state: &mut State) -> Vec<NodeId> {
        let needed = self.needed(state);
        let mut unneeded = state.difference(&needed).filter(|&id| !self.is_goal(id)).collect_vec();
        unneeded.iter().for_each(|&id| state.remove(id));
        unneeded.retain(|&id| !self.is_outside(id) && self.graph[id].kind != Kind::Scalar);
        unneeded
    }

    /// The values of a state that take room in this scope.
    pub fn copies(&self, state: &State) -> impl Iterator<Item = NodeId> {
        state.ones().filter(|&id| self.topology.has_value(id) && !self.is_outside(id))
    }

    /// All that is held beside these copies, with them.
    pub fn resident_bytes(&self, copies: impl Iterator<Item = NodeId>) -> f64 {
        copies.map(|id| self.setting.kept_bytes[id]).sum::<f64>()
            + self.setting.resident_bytes
            + self.outside_kib as f64 * 1024.0
    }
}
