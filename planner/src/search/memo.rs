//! All that the search remembers of one form of a job, so that it works nothing out twice.

use std::rc::Rc;

use foldhash::HashMap;

use super::{
    model::floor::Floor,
    moves::{Choice, Done, Logical, LogicalPass, Move, Space},
    physical::{Priced, ScopePlan, SweepPlan},
    placement::Method,
    state::State,
};
use crate::{Axis, NodeId, Schedule, Scope};

/// Moves are remembered up to this many instructions and copies, which is a few MiB.
const MOST_REMEMBERED: usize = 30_000;

#[derive(Default)]
pub(super) struct Memo {
    /// There is no move where a constraint forbids the pass.
    moves: HashMap<Origin, Option<Rc<KnownMove>>>,
    remembered: usize,
    /// The number of each pass. Many moves have the same one, beside other values.
    passes: HashMap<PassIdentity, usize>,
    configurations: HashMap<PassKey, Vec<Outcome<Priced>>>,
    bodies: HashMap<BodyKey, Vec<Outcome<Rc<ScopePlan>>>>,
    /// The sweep by tensors, by the given values that are on disk.
    sweeps: HashMap<Vec<NodeId>, Vec<Outcome<Rc<SweepPlan>>>>,
    pub bounds: Bounds,
}

/// They hold under any copies that the scope which is being searched can have.
#[derive(Default)]
pub(super) struct Bounds {
    /// For each node, the least work that it takes.
    pub floors: Vec<Floor>,
    /// For each loop, seconds that no iteration can beat.
    pub least_of_bodies: HashMap<NodeId, f64>,
    /// For the goals and values of a state, seconds that the rest cannot beat. Many states differ only in their copies.
    pub of_rests: HashMap<Done, f64>,
}

/// What a move follows from.
#[derive(PartialEq, Eq, Hash)]
struct Origin {
    scope: Scope,
    selects_in_rounds: bool,
    done: Done,
    choice: Choice,
}

pub(super) struct KnownMove {
    pub logical: Move,
    /// For each of its parts that is a pass or a step, its number if it is remembered.
    pub numbers: Vec<Option<usize>>,
}

/// All of a pass that its cost depends on.
#[derive(PartialEq, Eq, Hash)]
struct PassIdentity {
    axis: Axis,
    schedule: Schedule,
    keeps: Vec<NodeId>,
    /// Only a stream asks what comes after a pass.
    after: Option<(Scope, Done)>,
}

/// One pass or step, and how the values that it takes and leaves lie.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PassKey {
    pub number: usize,
    pub method: Method,
}

/// The body of a loop, and the state in which it starts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct BodyKey {
    pub repeat: NodeId,
    pub head: State,
}

/// The best plan of a pass or a body in some memory.
#[derive(Clone)]
pub(super) struct Outcome<T> {
    /// The bytes that it had to itself.
    pub room: u64,
    /// Nothing if none is valid.
    pub best: Option<T>,
    /// The bytes that the best one takes.
    pub bytes: u64,
    /// Whether more room might have given a better one.
    pub is_pinched: bool,
}

impl<T> Outcome<T> {
    /// Whether a search in other room would find the same.
    fn holds_in(&self, room: u64) -> bool {
        self.bytes <= room && (room <= self.room || !self.is_pinched)
    }
}

fn holding_in<T>(outcomes: Option<&Vec<Outcome<T>>>, room: u64) -> Option<&Outcome<T>> {
    outcomes?.iter().find(|outcome| outcome.holds_in(room))
}

impl Memo {
    /// Forgets what held only under the last budget.
    pub fn forget_costs(&mut self) {
        self.configurations.clear();
        self.bodies.clear();
        self.sweeps.clear();
    }

    /// What [`Space::advance`] gives.
    pub fn advance(
        &mut self,
        space: &Space<'_>,
        done: &Done,
        choice: &Choice,
    ) -> Option<Rc<KnownMove>> {
        let origin = Origin {
            scope: space.scope,
            selects_in_rounds: space.placement.method.selects_in_rounds,
            done: done.clone(),
            choice: choice.clone(),
        };
        if let Some(known) = self.moves.get(&origin) {
            return known.clone();
        }
        let made = space.advance(done, choice).map(|logical| {
            let number = |part: &Logical| match part {
                Logical::Pass(pass) => self.number(space, pass),
                Logical::Loop(_) | Logical::Tensors(_) => None,
            };
            Rc::new(KnownMove { numbers: logical.parts.iter().map(number).collect(), logical })
        });
        if self.remembered < MOST_REMEMBERED {
            self.moves.insert(origin, made.clone());
        }
        made
    }

    fn number(&mut self, space: &Space<'_>, pass: &LogicalPass) -> Option<usize> {
        self.remembered += 4 + pass.schedule.instructions().count() + pass.beside.len() / 8;
        let identity = PassIdentity {
            axis: pass.axis,
            schedule: pass.schedule.clone(),
            keeps: pass.keeps.clone(),
            after: space.topology.sequence.map(|_| (space.scope, pass.after.clone())),
        };
        if self.remembered >= MOST_REMEMBERED {
            return self.passes.get(&identity).copied();
        }
        let next = self.passes.len();
        Some(*self.passes.entry(identity).or_insert(next))
    }

    pub fn configuration(&self, key: PassKey, room: u64) -> Option<&Outcome<Priced>> {
        holding_in(self.configurations.get(&key), room)
    }

    pub fn add_configuration(&mut self, key: PassKey, outcome: Outcome<Priced>) {
        self.configurations.entry(key).or_default().push(outcome);
    }

    pub fn body(&self, key: &BodyKey, room: u64) -> Option<&Outcome<Rc<ScopePlan>>> {
        holding_in(self.bodies.get(key), room)
    }

    pub fn add_body(&mut self, key: BodyKey, outcome: Outcome<Rc<ScopePlan>>) {
        self.bodies.entry(key).or_default().push(outcome);
    }

    pub fn sweep(&self, spilled: &[NodeId], room: u64) -> Option<&Outcome<Rc<SweepPlan>>> {
        holding_in(self.sweeps.get(spilled), room)
    }

    pub fn add_sweep(&mut self, spilled: Vec<NodeId>, outcome: Outcome<Rc<SweepPlan>>) {
        self.sweeps.entry(spilled).or_default().push(outcome);
    }
}
