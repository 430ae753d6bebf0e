//! The pieces of a plan while it is being searched, and how plans are compared.
//!
//! The peak of each leaves out what is held outside its scope, so that it holds beside anything.

use std::rc::Rc;

use ordered_float::OrderedFloat;

use super::{
    moves::{LogicalLoop, LogicalPass, LogicalSweep, Space},
    pack_problem::{PackProblem, PackSize},
    state::Decision,
};
use crate::{Caching, Configuration, Conversion, Cost, NodeId, Pack};

/// To work out one scalar between two rounds.
const CALLS_PER_MEMBER: f64 = 4.0;

/// Orders plans: by time, then the preferred one, then by memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub seconds: OrderedFloat<f64>,
    /// How far the passes' properties are from those of what they read.
    mismatch: u32,
    pub peak_bytes: u64,
}

impl Rank {
    pub fn of(cost: Cost) -> Self {
        Self { seconds: cost.seconds.into(), mismatch: 0, peak_bytes: cost.peak_bytes }
    }

    pub fn then(self, work: &[Physical]) -> Self {
        work.iter().map(Physical::rank).fold(self, Self::plus)
    }

    fn plus(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            mismatch: self.mismatch + next.mismatch,
            peak_bytes: self.peak_bytes.max(next.peak_bytes),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Priced {
    pub configuration: Configuration,
    pub cost: Cost,
    pub mismatch: u32,
}

impl Priced {
    pub fn rank(&self) -> Rank {
        Rank { mismatch: self.mismatch, ..Rank::of(self.cost) }
    }

    /// The same with another amount of memory held beside it.
    pub fn moved(mut self, from_bytes: u64, to_bytes: u64) -> Self {
        self.cost.peak_bytes = (self.cost.peak_bytes - from_bytes).saturating_add(to_bytes);
        self
    }
}

#[derive(Clone)]
pub(super) enum Physical {
    /// Begins a move. The work up to the next one is that of this decision.
    Decided(Decision),
    Release(Caching),
    Convert(Rc<Conversion>),
    /// A pass or a step, with its configuration.
    Pass {
        logical: Rc<LogicalPass>,
        priced: Priced,
    },
    Loop {
        logical: Rc<LogicalLoop>,
        /// What its own scope holds while it runs.
        beside_kib: u64,
        body: Rc<ScopePlan>,
        iterations: u64,
        /// That of all its iterations.
        rank: Rank,
    },
    Tensors {
        logical: Rc<LogicalSweep>,
        /// All that is held beside its packs.
        beside_bytes: u64,
        plan: Rc<SweepPlan>,
    },
}

pub(super) struct SweepPlan {
    /// Small tensors are packed up to this width.
    pub pack_columns: u64,
    pub classes: Vec<ClassPlan>,
}

pub(super) struct ClassPlan {
    pub problem: Rc<PackProblem>,
    pub size: PackSize,
    pub body: Rc<ScopePlan>,
    pub packs: Vec<Pack>,
    /// How many of the widest pack its packs add up to.
    pub runs: f64,
    /// Its reads are only those that fill what is held.
    pub cost: Cost,
}

impl SweepPlan {
    pub fn rank(&self) -> Rank {
        let ranks = self
            .classes
            .iter()
            .map(|class| Rank { mismatch: class.body.rank.mismatch, ..Rank::of(class.cost) });
        ranks.fold(Rank::default(), Rank::plus)
    }
}

impl Physical {
    /// `priced` is as the checks saw it, beside all that is held outside the scope of `space`.
    pub fn of_pass(space: &Space<'_>, logical: Rc<LogicalPass>, priced: Priced) -> Self {
        Self::Pass { logical, priced: priced.moved(space.outside_kib * 1024, 0) }
    }

    pub fn of_loop(
        space: &Space<'_>,
        logical: Rc<LogicalLoop>,
        beside_kib: u64,
        body: Rc<ScopePlan>,
    ) -> Self {
        let seconds = loop_seconds(space, logical.node, body.rank.seconds.0).into();
        let peak_bytes = body.rank.peak_bytes.saturating_add(beside_kib.saturating_mul(1024));
        let rank = Rank { seconds, peak_bytes, ..body.rank };
        let iterations = space.topology.iterations[&logical.node].count;
        Self::Loop { logical, beside_kib, body, iterations, rank }
    }

    pub fn rank(&self) -> Rank {
        match self {
            Self::Decided(_) | Self::Release(_) => Rank::default(),
            Self::Convert(conversion) => Rank::of(conversion.cost),
            Self::Pass { priced, .. } => priced.rank(),
            Self::Loop { rank, .. } => *rank,
            Self::Tensors { beside_bytes, plan, .. } => {
                let rank = plan.rank();
                Rank { peak_bytes: rank.peak_bytes + beside_bytes, ..rank }
            }
        }
    }

    /// Whether a cheaper one may have been missed, because the effort ran out.
    pub fn is_unproved(&self) -> bool {
        match self {
            Self::Loop { body, .. } => !body.is_optimal(),
            Self::Tensors { plan, .. } => plan.classes.iter().any(|class| !class.body.is_optimal()),
            _ => false,
        }
    }
}

/// The plan of the whole program, or of one iteration of a loop.
pub(super) struct ScopePlan {
    pub work: Vec<Physical>,
    pub rank: Rank,
    /// No plan of its scope takes fewer seconds. It is less than its own if the effort ran out.
    pub lower_bound: f64,
}

impl ScopePlan {
    /// Work that no search has compared with other work.
    pub fn of(work: Vec<Physical>) -> Self {
        let rank = Rank::default().then(&work);
        Self { work, rank, lower_bound: rank.seconds.0 }
    }

    pub fn is_optimal(&self) -> bool {
        self.lower_bound >= self.rank.seconds.0
    }
}

/// The time of an iteration whose passes and steps take so long.
pub(super) fn iteration_seconds(space: &Space<'_>, repeat: NodeId, body_seconds: f64) -> f64 {
    let body = space.inside(repeat, 0);
    let scalars = body.members.len() as f64;
    let algebra = space.topology.algebra_seconds.get(&body.scope).unwrap_or(&0.0);
    body_seconds + algebra + scalars * CALLS_PER_MEMBER * space.problem.machine.call_seconds
}

/// The time of all the iterations of a loop.
pub(super) fn loop_seconds(space: &Space<'_>, repeat: NodeId, body_seconds: f64) -> f64 {
    space.topology.iterations[&repeat].count as f64 * iteration_seconds(space, repeat, body_seconds)
}
