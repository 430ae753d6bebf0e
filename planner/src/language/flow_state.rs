//! Where a builder stands among loops and branches, and what each variable holds there.

use std::collections::BTreeMap;

use crate::{Scope, Slot};

/// The loop and the condition under which a term is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub scope: Scope,
    pub guard: Option<usize>,
}

impl Position {
    /// Outside all loops and branches.
    pub const TOP_LEVEL: Self = Self { scope: 0, guard: None };
}

/// What a variable was last set to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Assignment {
    pub term: usize,
    /// The number of loops that were open then.
    pub depth: usize,
}

/// The assignment of each variable that has one.
pub(super) type Assignments = Vec<Option<Assignment>>;

#[derive(Debug, Clone, Default)]
pub(super) struct FlowState {
    /// The name of each variable.
    pub names: Vec<String>,
    pub assignments: Assignments,
    /// From the outermost to the innermost.
    pub loops: Vec<OpenLoop>,
    /// The innermost guard.
    pub guard: Option<usize>,
    slots: usize,
    /// What `iteration` is in the condition of a `while`, which is tested between iterations.
    pub iteration: Option<usize>,
}

/// A loop whose body is being built. Its numbers are positions among the program's terms.
#[derive(Debug, Clone)]
pub(super) struct OpenLoop {
    pub scope: Scope,
    pub guard: usize,
    pub outer_guard: Option<usize>,
    pub count: usize,
    pub is_entered: usize,
    /// If it is not entered in some tensors, the term that holds in those.
    pub stops_at_once: Option<usize>,
    pub before: Assignments,
    /// The head of each variable that the body has read before setting it.
    pub heads: BTreeMap<usize, usize>,
}

impl OpenLoop {
    /// The position in its body, outside any branch.
    pub fn body(&self) -> Position {
        Position { scope: self.scope, guard: Some(self.guard) }
    }
}

impl FlowState {
    pub fn position(&self) -> Position {
        Position { scope: self.loops.last().map_or(0, |open| open.scope), guard: self.guard }
    }

    pub fn is_open(&self, scope: Scope) -> bool {
        scope == 0 || self.loops.iter().any(|open| open.scope == scope)
    }

    pub fn new_slot(&mut self) -> Slot {
        let slot = self.slots;
        self.slots += 1;
        slot
    }

    /// Goes back to earlier assignments, and returns the later ones.
    pub fn restore(&mut self, mut earlier: Assignments) -> Assignments {
        earlier.resize(self.assignments.len(), None);
        std::mem::replace(&mut self.assignments, earlier)
    }
}
