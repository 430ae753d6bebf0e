//! Stagings: one reading of a table into binary arrays, which any sweep can then read by position.
//!
//! A staging counts the rows and numbers the keys, so the job is planned again once it is done.
//! It is told what to read and how much memory it has, and knows no job.

mod allowance;
mod array_keys;
mod compress;
mod groups;
mod keys;
mod numberer;
mod put_off;
mod stager;
mod survey;

use std::sync::Arc;

use aggplan_planner::Location;
pub(crate) use allowance::{Allowance, Demand};
pub(crate) use array_keys::ArrayKeys;
#[cfg(feature = "parquet")]
pub(crate) use keys::KeyReader;
pub(crate) use keys::Keys;
pub(crate) use numberer::Numberer;
pub(crate) use stager::Stager;
pub(crate) use survey::{Census, PartialCensus, Scope, Survey, Surveyor};

use crate::{
    Result,
    factors::Cores,
    storage::{SparseSpool, Spool},
    table::{Dropped, Findings},
    tensors::{Entry, Selection},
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
    Checkpoints {
        /// One row after the other.
        spool: Arc<Spool>,
        /// Their offsets count from the start of a row.
        entries: Arc<[Entry]>,
        labels: Vec<RowLabel>,
    },
}

/// What is known of a stored checkpoint beside its values.
pub(crate) struct RowLabel {
    pub name: String,
    /// The places of the tensors that it lacks, which are stored as zeros.
    pub absent: Box<[usize]>,
}

/// How a job gets the rows of its table, its keys or its cores, and how far that has come.
#[derive(Clone, Default)]
pub(crate) struct Route {
    /// Where they are to be staged. Without a place, each pass reads the table itself.
    pub location: Option<Location>,
    /// The survey that comes before such passes, if they need one.
    pub survey: Option<Survey>,
    pub rows: Option<Arc<Staged>>,
    pub keys: Option<Arc<Keys>>,
    /// The group of each row.
    pub labels: Option<Arc<Spool>>,
    /// Whether what is staged is the cores of low-rank tensors.
    pub is_on_cores: bool,
    pub cores: Option<Arc<Cores>>,
}

impl Route {
    pub fn to(location: Option<Location>) -> Self {
        Self { location, ..Self::default() }
    }

    pub fn surveyed(is_on_cluster: bool) -> Self {
        Self { survey: Some(Survey { is_on_cluster, census: None }), ..Self::default() }
    }

    /// What its survey has found.
    pub fn census(&self) -> Option<&Census> {
        self.survey.as_ref()?.census.as_deref()
    }

    /// Whether it has a survey that executors make.
    pub fn is_on_cluster(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.is_on_cluster)
    }

    pub fn to_cores(location: Location) -> Self {
        Self { is_on_cores: true, ..Self::to(Some(location)) }
    }

    /// Those of the rows first.
    pub fn spools(&self) -> impl Iterator<Item = &Arc<Spool>> {
        let mut spools = Vec::new();
        if let Some(rows) = &self.rows {
            match &rows.stack {
                Stack::Dense(spool) | Stack::Checkpoints { spool, .. } => spools.push(spool),
                Stack::Sparse(stored) => spools.extend(stored.spools()),
            }
            spools.extend(&rows.numbers);
        }
        spools.extend(&self.labels);
        spools.extend(self.keys.as_ref().map(|keys| &keys.texts));
        spools.extend(self.cores.as_ref().map(|cores| &cores.spool));
        spools.into_iter()
    }

    pub fn memory_bytes(&self) -> u64 {
        let dictionary = self.census().and_then(|census| census.dictionary.as_ref());
        let of_spools: u64 = self.spools().map(|spool| spool.memory_bytes()).sum();
        of_spools + dictionary.map_or(0, |dictionary| dictionary.bytes())
    }

    /// Moves to disk all that nothing else holds.
    pub fn spill(&mut self) -> Result<()> {
        let mut spools = Vec::new();
        if let Some(rows) = self.rows.as_mut().and_then(Arc::get_mut) {
            match &mut rows.stack {
                Stack::Dense(spool) | Stack::Checkpoints { spool, .. } => spools.push(spool),
                Stack::Sparse(stored) => {
                    if let Some(stored) = Arc::get_mut(stored) {
                        spools.extend(stored.spools_mut());
                    }
                }
            }
            spools.extend(&mut rows.numbers);
        }
        spools.extend(&mut self.labels);
        spools.extend(self.keys.as_mut().and_then(Arc::get_mut).map(|keys| &mut keys.texts));
        spools.extend(self.cores.as_mut().and_then(Arc::get_mut).map(|cores| &mut cores.spool));
        self.location = Some(Location::Disk);
        for spool in spools.into_iter().filter_map(Arc::get_mut) {
            spool.spill()?;
        }
        Ok(())
    }
}
