//! The pieces of a plan while it is being searched, and how plans are compared.

use std::rc::Rc;

use ordered_float::OrderedFloat;

use super::moves::{LogicalLoop, LogicalPass, Space};
use crate::{Configuration, Cost, NodeId};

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
    pub fn then(self, work: &[Physical]) -> Self {
        work.iter().map(Physical::rank).fold(self, |rank, next| Self {
            seconds: rank.seconds + next.seconds,
            mismatch: rank.mismatch + next.mismatch,
            peak_bytes: rank.peak_bytes.max(next.peak_bytes),
        })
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
        let Cost { seconds, peak_bytes, .. } = self.cost;
        Rank { seconds: seconds.into(), mismatch: self.mismatch, peak_bytes }
    }
}

/// A pass or a step with its configuration, or a loop with the plan of its body.
#[derive(Clone)]
pub(super) enum Physical {
    Pass {
        logical: Rc<LogicalPass>,
        priced: Priced,
    },
    /// Its rank is that of all its iterations.
    Loop {
        logical: LogicalLoop,
        body: Rc<ScopePlan>,
        rank: Rank,
    },
}

impl Physical {
    pub fn of_loop(space: &Space<'_>, logical: LogicalLoop, body: Rc<ScopePlan>) -> Self {
        let seconds = loop_seconds(space, logical.node, body.rank.seconds.0).into();
        let rank = Rank { seconds, peak_bytes: body.peak_beside(logical.outside_kib), ..body.rank };
        Self::Loop { logical, body, rank }
    }

    pub fn rank(&self) -> Rank {
        match self {
            Self::Pass { priced, .. } => priced.rank(),
            Self::Loop { rank, .. } => *rank,
        }
    }
}

/// The plan of the whole program, or of one iteration of a loop.
pub(super) struct ScopePlan {
    pub work: Vec<Physical>,
    pub rank: Rank,
    /// No plan of its scope takes fewer seconds. It is less than its own if the effort ran out.
    pub lower_bound: f64,
    /// What it was planned beside.
    pub outside_kib: u64,
}

impl ScopePlan {
    /// Work that no search has compared with other work.
    pub fn of(space: &Space<'_>, work: Vec<Physical>) -> Self {
        let rank = Rank::default().then(&work);
        Self { work, rank, lower_bound: rank.seconds.0, outside_kib: space.outside_kib }
    }

    pub fn is_optimal(&self) -> bool {
        self.lower_bound >= self.rank.seconds.0
    }

    /// Its peak if so many KiB are held outside it, in place of those that it was planned for.
    pub fn peak_beside(&self, outside_kib: u64) -> u64 {
        let own = self.rank.peak_bytes.saturating_sub(self.outside_kib.saturating_mul(1024));
        own.saturating_add(outside_kib.saturating_mul(1024))
    }
}

/// The time of an iteration whose passes and steps take so long.
pub(super) fn iteration_seconds(space: &Space<'_>, repeat: NodeId, body_seconds: f64) -> f64 {
    let scalars = space.inside(repeat, 0).members.len() as f64;
    body_seconds + scalars * CALLS_PER_MEMBER * space.problem.machine.call_seconds
}

/// The time of all the iterations of a loop, but for the caches that the first one fills.
pub(super) fn loop_seconds(space: &Space<'_>, repeat: NodeId, body_seconds: f64) -> f64 {
    space.topology.iterations[&repeat].count as f64 * iteration_seconds(space, repeat, body_seconds)
}
