//! The memory that the jobs of one runtime share.
//!
//! A run reserves its whole peak before it allocates anything. So no run holds memory while it
//! waits for more, and none can deadlock.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use super::lock;
use crate::{Monitor, Result};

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
    bytes: u64,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        Self { total, ledger: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits for `bytes`, which the planner has held to the total.
    pub fn reserve(&self, bytes: u64, monitor: &Monitor) -> Result<Reservation<'_>> {
        let mut ledger = lock(&self.ledger);
        let ticket = ledger.next_ticket;
        ledger.next_ticket += 1;
        ledger.waiting.push_back(ticket);
        let outcome = loop {
            if let Err(cancelled) = monitor.go_on() {
                break Err(cancelled);
            }
            if ledger.waiting.front() == Some(&ticket) && bytes <= self.total - ledger.reserved {
                ledger.reserved += bytes;
                break Ok(Reservation { budget: self, bytes });
            }
            ledger = self
                .changed
                .wait_timeout(ledger, PATIENCE)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        };
        ledger.waiting.retain(|&other| other != ticket);
        self.changed.notify_all();
        outcome
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.budget.ledger).reserved -= self.bytes;
        self.budget.changed.notify_all();
    }
}
