//! Stagings: one reading of a table into binary arrays, which any sweep can then read by position.
//!
//! A staging counts the rows and numbers the keys, so the job is planned again once it is done.

mod allowance;
mod compress;
mod keys;
mod numberer;
mod sparse;
mod spool;
mod stager;

use std::sync::Arc;

use aggplan_planner::Location;
pub(crate) use allowance::{Allowance, Demand};
pub(crate) use keys::Keys;
pub(crate) use numberer::Numberer;
pub(crate) use sparse::SparseSpool;
pub(crate) use spool::Spool;
pub(crate) use stager::Stager;

use crate::{
    Result,
    source::{Entry, Selection},
    table::{Dropped, Findings},
};

/// A table's rows. Those that were dropped are there too, so that other inputs still line up.
pub(crate) struct Staged {
    pub stack: Stack,
    /// For each of the projection's numbers.
    pub numbers: Vec<Arc<Spool>>,
    pub rows: u64,
    pub kept: Selection,
    pub dropped: Dropped,
    pub has_missing: bool,
    pub findings: Findings,
}

pub(crate) enum Stack {
    Dense(Arc<Spool>),
    Sparse(Arc<SparseSpool>),
    /// One row after the other, with the offsets of its tensors and the name of each.
    Checkpoints(Arc<Spool>, Arc<[Entry]>, Vec<String>),
}

/// How a job gets the rows of its table and its keys, and how far that has come.
#[derive(Clone, Default)]
pub(crate) struct Route {
    /// Where they are to be staged. Without a place, each pass reads the table itself.
    pub location: Option<Location>,
    pub rows: Option<Arc<Staged>>,
    pub keys: Option<Arc<Keys>>,
}

impl Route {
    pub fn to(location: Option<Location>) -> Self {
        Self { location, ..Self::default() }
    }

    /// Those of the rows first.
    pub fn spools(&self) -> impl Iterator<Item = &Arc<Spool>> {
        let of_rows = self.rows.iter().flat_map(|rows| {
            let stack = match &rows.stack {
                Stack::Dense(spool) | Stack::Checkpoints(spool, ..) => std::slice::from_ref(spool),
                Stack::Sparse(stored) => &stored.spools,
            };
            stack.iter().chain(&rows.numbers)
        });
        of_rows.chain(self.keys.iter().flat_map(|keys| [&keys.labels, &keys.texts]))
    }

    pub fn memory_bytes(&self) -> u64 {
        self.spools().map(|spool| spool.memory_bytes()).sum()
    }

    /// Moves to disk all that nothing else holds.
    pub fn spill(&mut self) -> Result<()> {
        let mut spools = Vec::new();
        if let Some(rows) = self.rows.as_mut().and_then(Arc::get_mut) {
            match &mut rows.stack {
                Stack::Dense(spool) | Stack::Checkpoints(spool, ..) => spools.push(spool),
                Stack::Sparse(stored) => {
                    spools.extend(Arc::get_mut(stored).into_iter().flat_map(|it| &mut it.spools))
                }
            }
            spools.extend(&mut rows.numbers);
        }
        spools.extend(
            self.keys
                .as_mut()
                .and_then(Arc::get_mut)
                .into_iter()
                .flat_map(|keys| [&mut keys.labels, &mut keys.texts]),
        );
        self.location = Some(Location::Disk);
        spools.into_iter().filter_map(Arc::get_mut).try_for_each(Spool::spill)
    }
}
