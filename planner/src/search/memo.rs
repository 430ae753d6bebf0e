//! All that the search remembers of one form of a job, so that it works nothing out twice.

use std::{collections::HashMap, rc::Rc};

use super::{
    moves::{Choice, LogicalLoop, Move, Space, State, Sweeps},
    physical::{Priced, ScopePlan},
};
use crate::{NodeId, Scope};

/// Sweeps are remembered up to this many instructions and copies, which is a few MiB.
const MOST_REMEMBERED: usize = 30_000;

#[derive(Default)]
pub(super) struct Memo {
    /// These hold under every placement. There are none where a constraint forbids the pass.
    sweeps: HashMap<Origin, Option<Sweeps>>,
    remembered: usize,
    /// These two hold under one placement.
    configurations: HashMap<PassKey, BestConfiguration>,
    bodies: HashMap<BodyKey, Option<Rc<ScopePlan>>>,
}

/// What some sweeps follow from.
#[derive(PartialEq, Eq, Hash)]
struct Origin {
    scope: Scope,
    selects_in_rounds: bool,
    state: State,
    /// Without a pass, they are the steps that the state allows.
    pass: Option<Choice>,
}

/// One pass or step of remembered sweeps, beside what is held outside its scope.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PassKey {
    pub sweeps: usize,
    pub position: usize,
    pub outside_kib: u64,
}

#[derive(Clone, Copy)]
pub(super) struct BestConfiguration {
    /// Nothing if none is valid.
    pub priced: Option<Priced>,
    /// Whether more memory might have given a better one.
    pub is_pinched: bool,
}

/// The body of a loop, beside what is held outside it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BodyKey {
    pub repeat: NodeId,
    pub outside_kib: u64,
}

impl Memo {
    /// Forgets what held only under the last placement.
    pub fn begin_placement(&mut self) {
        self.configurations.clear();
        self.bodies.clear();
    }

    /// What [`Space::start`] gives.
    pub fn start(&mut self, space: &Space<'_>) -> Move {
        self.steps_after(space, None, space.head())
    }

    /// What [`Space::advance`] gives.
    pub fn advance(&mut self, space: &Space<'_>, state: &State, choice: &Choice) -> Option<Move> {
        match *choice {
            Choice::Pass(axis, ref targets) => {
                let origin = Origin::new(space, state.clone(), Some(choice.clone()));
                let sweeps = self.sweeps(origin, |state| space.pass(state, axis, targets))?;
                Some(space.placed(None, sweeps))
            }
            Choice::Loop(node) => {
                let (repeat, after) = space.repeat(state, node);
                Some(self.steps_after(space, Some(repeat), after))
            }
        }
    }

    fn steps_after(
        &mut self,
        space: &Space<'_>,
        repeat: Option<LogicalLoop>,
        state: State,
    ) -> Move {
        let origin = Origin::new(space, state, None);
        let steps = self.sweeps(origin, |state| Some(space.steps(Vec::new(), state.clone())));
        space.placed(repeat, steps.expect("no constraint forbids a step"))
    }

    fn sweeps(
        &mut self,
        origin: Origin,
        make: impl FnOnce(&State) -> Option<Sweeps>,
    ) -> Option<Sweeps> {
        if let Some(known) = self.sweeps.get(&origin) {
            return known.clone();
        }
        let made = make(&origin.state);
        for pass in made.iter().flat_map(|sweeps| sweeps.passes.iter()) {
            self.remembered += 4 + pass.schedule.instructions().count() + pass.beside.len() / 8;
        }
        if self.remembered >= MOST_REMEMBERED {
            return made;
        }
        let numbered = made.map(|sweeps| Sweeps { number: Some(self.sweeps.len()), ..sweeps });
        self.sweeps.insert(origin, numbered.clone());
        numbered
    }

    pub fn configuration(&self, key: PassKey) -> Option<BestConfiguration> {
        self.configurations.get(&key).copied()
    }

    pub fn set_configuration(&mut self, key: PassKey, best: BestConfiguration) {
        self.configurations.insert(key, best);
    }

    /// If the body has been searched, its best plan or that it has none.
    pub fn body(&self, key: BodyKey) -> Option<&Option<Rc<ScopePlan>>> {
        self.bodies.get(&key)
    }

    pub fn set_body(&mut self, key: BodyKey, plan: Option<Rc<ScopePlan>>) {
        self.bodies.insert(key, plan);
    }
}

impl Origin {
    fn new(space: &Space<'_>, state: State, pass: Option<Choice>) -> Self {
        let selects_in_rounds = space.placement.strategy.selects_in_rounds;
        Self { scope: space.scope, selects_in_rounds, state, pass }
    }
}
