//! The memory that the jobs of one runtime share.
//!
//! A run reserves its whole peak before it allocates anything. So no run holds memory while it
//! waits for more, and none can deadlock.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex},
    time::Duration,
};

use super::lock;
use crate::Result;

/// How often a waiting run looks whether it was cancelled.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Budget {
    pub total: u64,
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Ledger {
    reserved: u64,
    /// First come, first served, so that small jobs cannot starve a large one.
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

/// Gives its bytes back when it is dropped.
pub(crate) struct Reservation<'b> {
    budget: &'b Budget,
    pub bytes: u64,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        Self { total, ledger: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits for `bytes`, which the planner has held to the total.
    pub fn reserve(&self, bytes: u64, go_on: impl Fn() -> Result<()>) -> Result<Reservation<'_>> {
        let place = self.queue();
        loop {
            // Not under the lock, since it calls interceptors.
            go_on()?;
            let mut ledger = lock(&self.ledger);
            if ledger.waiting.front() == Some(&place.ticket)
                && bytes <= self.total - ledger.reserved
            {
                ledger.reserved += bytes;
                return Ok(Reservation { budget: self, bytes });
            }
            drop(self.changed.wait_timeout(ledger, PATIENCE));
        }
    }

    fn queue(&self) -> Place<'_> {
        let mut ledger = lock(&self.ledger);
        let ticket = ledger.next_ticket;
        ledger.next_ticket += 1;
        ledger.waiting.push_back(ticket);
        Place { budget: self, ticket }
    }
}

/// A place in the queue, which is given up when it is dropped.
struct Place<'b> {
    budget: &'b Budget,
    ticket: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(&self.budget.ledger).waiting.retain(|&other| other != self.ticket);
        self.budget.changed.notify_all();
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.budget.ledger).reserved -= self.bytes;
        self.budget.changed.notify_all();
    }
}
