//! The memory that the jobs of one runtime share.
//!
//! A run reserves its whole peak before it allocates anything, and holds nothing while it waits. It
//! then ends by itself, so others can wait for it.
//!
//! A job on arrival ends only when its caller says so, and that caller may be the one who would
//! wait. So it has a share: it is planned for what the other open shares leave, and is refused if
//! it could go on only once one of them has ended.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use super::lock;
use crate::{Error, Result, error::invalid};

/// How often a waiting run looks whether it was cancelled.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Budget {
    /// The most that a plan may use.
    pub total: u64,
    bank: Arc<Bank>,
    /// What the job holds, if this is the budget of one job on arrival.
    share: Option<Mutex<Share>>,
}

/// All the memory of a runtime.
#[derive(Debug)]
struct Bank {
    total: u64,
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Ledger {
    reserved: u64,
    /// The part of `reserved` that open shares hold.
    open: u64,
    /// First come, first served, so that small jobs cannot starve a large one.
    waiting: VecDeque<Request>,
    next_ticket: u64,
}

#[derive(Debug)]
struct Request {
    ticket: u64,
    bytes: u64,
}

#[derive(Debug)]
struct Share {
    bytes: u64,
    /// What it held while it was open, which it keeps to its end.
    least: u64,
    /// Whether more contributions may come.
    is_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Run,
    OpenShare,
}

/// Gives its bytes back when it is dropped, unless they belong to a share.
pub(crate) struct Reservation<'b> {
    budget: &'b Budget,
    pub bytes: u64,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        let bank = Bank { total, ledger: Mutex::default(), changed: Condvar::new() };
        Self { total, bank: Arc::new(bank), share: None }
    }

    /// The budget of one job on arrival. What it reserves, it holds until it is dropped.
    pub fn share(&self) -> Self {
        let share = Share { bytes: 0, least: 0, is_open: true };
        Self {
            total: self.bank.total - lock(&self.bank.ledger).open,
            bank: self.bank.clone(),
            share: Some(Mutex::new(share)),
        }
    }

    /// Says that a share's job will now end by itself, so that others may wait for it.
    pub fn close(&self) {
        let Some(share) = &self.share else { return };
        let mut share = lock(share);
        if share.is_open {
            share.is_open = false;
            lock(&self.bank.ledger).open -= share.bytes;
        }
    }

    /// The most that a job may use when it is planned again during its run.
    ///
    /// A closed share takes all that is free, so that no other job does before the plan is made.
    /// Its next reservation gives back the surplus.
    pub fn for_replanning(&self) -> u64 {
        let Some(share) = &self.share else { return self.total };
        let mut share = lock(share);
        if share.is_open {
            return self.total;
        }
        let mut ledger = lock(&self.bank.ledger);
        share.bytes += self.bank.total - ledger.reserved;
        ledger.reserved = self.bank.total;
        share.bytes
    }

    /// Waits for `bytes`, which the planner has held to the total.
    pub fn reserve(&self, bytes: u64, go_on: impl Fn() -> Result<()>) -> Result<Reservation<'_>> {
        match &self.share {
            None => self.bank.take(bytes, Holder::Run, go_on)?,
            Some(share) => self.resize(&mut lock(share), bytes, go_on)?,
        }
        Ok(Reservation { budget: self, bytes })
    }

    fn resize(&self, share: &mut Share, bytes: u64, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let wanted = bytes.max(share.least);
        if wanted <= share.bytes {
            self.bank.give_back(share.bytes - wanted);
        } else if share.is_open {
            self.bank.take(wanted - share.bytes, Holder::OpenShare, go_on)?;
            share.least = wanted;
        } else {
            // Two closed shares could wait for each other.
            return Err(Error::Budget { least_bytes: wanted });
        }
        share.bytes = wanted;
        Ok(())
    }

    /// Why a job that needs `bytes` is refused, if this is a share and the others are the cause.
    pub fn crowded_out(&self, bytes: u64) -> Option<Error> {
        let would_fit = self.total < bytes && bytes <= self.bank.total;
        would_fit.then(|| self.bank.refusal(bytes, self.total))
    }
}

impl Bank {
    fn take(&self, bytes: u64, holder: Holder, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let place = self.queue(bytes);
        loop {
            // Not under the ledger's lock, since it calls interceptors.
            go_on()?;
            let mut ledger = lock(&self.ledger);
            let obtainable = self.total - ledger.open;
            if holder == Holder::OpenShare && bytes > obtainable {
                return Err(self.refusal(bytes, obtainable));
            }
            // A run that must wait for an open share holds up no other.
            let next = ledger.waiting.iter().find(|request| request.bytes <= obtainable);
            let is_next = next.is_some_and(|request| request.ticket == place.ticket);
            if is_next && bytes <= self.total - ledger.reserved {
                ledger.reserved += bytes;
                if holder == Holder::OpenShare {
                    ledger.open += bytes;
                }
                return Ok(());
            }
            drop(self.changed.wait_timeout(ledger, PATIENCE));
        }
    }

    fn give_back(&self, bytes: u64) {
        lock(&self.ledger).reserved -= bytes;
        self.changed.notify_all();
    }

    fn queue(&self, bytes: u64) -> QueueEntry<'_> {
        let mut ledger = lock(&self.ledger);
        let ticket = ledger.next_ticket;
        ledger.next_ticket += 1;
        ledger.waiting.push_back(Request { ticket, bytes });
        QueueEntry { bank: self, ticket }
    }

    fn refusal(&self, needed: u64, left: u64) -> Error {
        invalid!(
            "the job needs {} KiB, and unfinished `Arrivals` leave only {} KiB of the runtime's \
             budget; finish or drop one first, or give the runtime more memory",
            needed.div_ceil(1024),
            left / 1024
        )
    }
}

/// A place in the queue, which is given up when it is dropped.
struct QueueEntry<'b> {
    bank: &'b Bank,
    ticket: u64,
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        lock(&self.bank.ledger).waiting.retain(|request| request.ticket != self.ticket);
        self.bank.changed.notify_all();
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.budget.share.is_none() {
            self.budget.bank.give_back(self.bytes);
        }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.close();
        if let Some(share) = &self.share {
            self.bank.give_back(lock(share).bytes);
        }
    }
}
