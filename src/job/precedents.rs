//! The decisions that were made for earlier jobs of one program.

use std::sync::{Arc, Mutex};

use aggplan_planner::{Plan, Precedent};

use crate::runtime::lock;

/// Each is tried for a new size, so there are few.
const MOST_PRECEDENTS: usize = 4;

/// The latest decisions for one program. Clones share them.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Precedents(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    /// The latest first.
    latest: Arc<[Precedent]>,
    searches: u64,
}

impl Precedents {
    pub(crate) fn latest(&self) -> Arc<[Precedent]> {
        lock(&self.0).latest.clone()
    }

    pub(crate) fn note(&self, plan: &Plan) {
        let mut record = lock(&self.0);
        record.searches += u64::from(!plan.search.is_kept);
        if !record.latest.iter().any(|it| it.is_of(plan)) {
            let earlier = record.latest.iter().take(MOST_PRECEDENTS - 1).cloned();
            record.latest = [plan.precedent()].into_iter().chain(earlier).collect();
        }
    }

    /// How many plans were made by a search.
    pub fn searches(&self) -> u64 {
        lock(&self.0).searches
    }
}
