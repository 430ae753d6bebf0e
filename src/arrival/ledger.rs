//! Who is in a round, so that nobody is counted twice.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
};

use serde::{Deserialize, Serialize};

use crate::{Result, error::invalid};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Those that have contributed.
    pub clients: BTreeSet<String>,
    pub left_out: BTreeSet<String>,
    /// A random number for each job that has taken rows without a sender. It stands for all of those.
    jobs: BTreeSet<u64>,
    #[serde(skip)]
    has_own_number: bool,
}

impl Ledger {
    pub fn has_rows(&self) -> bool {
        !self.clients.is_empty() || !self.jobs.is_empty()
    }

    /// Those that were left out, and have not contributed after all.
    pub fn still_left_out(&self) -> impl Iterator<Item = &String> {
        self.left_out.difference(&self.clients)
    }

    pub fn note_anonymous(&mut self) {
        if !self.has_own_number {
            self.jobs.insert(RandomState::new().hash_one(std::process::id()));
            self.has_own_number = true;
        }
    }

    /// Adds all who have contributed to another round, or else nobody.
    pub fn claim(&mut self, other: Self) -> Result<()> {
        if let Some(client) = self.clients.intersection(&other.clients).next() {
            return Err(invalid!("the client {client:?} has already contributed"));
        }
        if !self.jobs.is_disjoint(&other.jobs) {
            return Err(invalid!("this round already has some of its rows"));
        }
        self.clients.extend(other.clients);
        self.jobs.extend(other.jobs);
        Ok(())
    }

    pub fn unclaim(&mut self, other: &Self) {
        self.clients.retain(|client| !other.clients.contains(client));
        self.jobs.retain(|job| !other.jobs.contains(job));
    }
}
