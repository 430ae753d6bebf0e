//! The memory that the jobs of one runtime share.
//!
//! A run reserves its whole peak before it allocates anything, and holds nothing while it waits. It
//! then ends by itself, so others can wait for it.
//!
//! A job on arrival ends only when its caller says so, and that caller may be the one who would
//! wait. So it has an open share. Every job is planned for what the open shares leave, and is refused if
//! it could go on only once one of them has ended, unless it has a limit on its wait.

use std::{
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use aggplan_planner::{Bytes, Seconds};

use super::{
    ledger::{Ledger, Ticket},
    lock,
    status::Status,
};
use crate::{Error, Result};

/// How often a waiting run looks whether it was cancelled.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Budget {
    /// The most that a plan may use.
    pub total: u64,
    terms: Terms,
    bank: Arc<Bank>,
    /// What the job holds, if this is the budget of one job on arrival.
    share: Option<Mutex<Share>>,
}

/// How one job asks for memory.
#[derive(Debug, Clone)]
pub(crate) struct Terms {
    pub job: Arc<str>,
    pub most_bytes: u64,
    pub longest_wait: Option<Duration>,
}

/// All the memory of a runtime.
#[derive(Debug)]
struct Bank {
    ledger: Mutex<Ledger>,
    granted: Condvar,
}

#[derive(Debug)]
struct Share {
    ticket: Ticket,
    /// What it held while it was open, which it keeps to its end.
    least: u64,
}

/// Gives its bytes back when it is dropped, unless they belong to a share.
pub(crate) struct Reservation<'b> {
    _place: Option<Place<'b>>,
    pub bytes: u64,
}

/// An entry of the ledger, which is removed when this is dropped.
struct Place<'b> {
    bank: &'b Bank,
    ticket: Ticket,
}

impl Terms {
    pub fn of(job: &str) -> Self {
        Self { job: job.into(), most_bytes: u64::MAX, longest_wait: None }
    }
}

impl Budget {
    pub fn new(total: u64) -> Self {
        let bank = Bank { ledger: Ledger::new(total).into(), granted: Condvar::new() };
        Self { total, terms: Terms::of("the runtime"), bank: Arc::new(bank), share: None }
    }

    /// The budget of one job.
    pub fn on_terms(&self, terms: &Terms) -> Self {
        let total = self.total.min(terms.most_bytes);
        Self { total, terms: terms.clone(), bank: self.bank.clone(), share: None }
    }

    /// The budget of one job on arrival. What it reserves, it holds until it is dropped.
    pub fn share(&self, terms: &Terms) -> Self {
        let mut own = self.on_terms(terms);
        own.total = own.obtainable();
        let ticket = lock(&self.bank.ledger).request(terms.job.clone(), 0, true);
        own.share = Some(Share { ticket, least: 0 }.into());
        own
    }

    pub fn status(&self) -> Status {
        Status::of(&lock(&self.bank.ledger))
    }

    /// The most that the job can have without waiting for an open share.
    pub fn obtainable(&self) -> u64 {
        match self.share {
            Some(_) => self.total,
            None => self.total.min(lock(&self.bank.ledger).obtainable_bytes()),
        }
    }

    /// Says that a share's job will now end by itself, so that others may wait for it.
    pub fn close(&self) {
        let Some(share) = &self.share else { return };
        let ticket = lock(share).ticket;
        self.bank.change(|ledger| ledger.entry(ticket).is_open = false);
    }

    /// The most that a job may use when it is planned again during its run.
    ///
    /// A closed share takes all that is free, so that no other job does before the plan is made.
    /// Its next reservation gives back the surplus.
    pub fn for_replanning(&self) -> u64 {
        let Some(share) = &self.share else { return self.obtainable() };
        let ticket = lock(share).ticket;
        let mut ledger = lock(&self.bank.ledger);
        let free = ledger.free_bytes();
        let own = ledger.entry(ticket);
        if own.is_open {
            return self.total;
        }
        own.bytes = (own.bytes + free).min(self.terms.most_bytes);
        own.bytes
    }

    /// Waits for `bytes`, which the planner has held to the total.
    pub fn reserve(&self, bytes: u64, go_on: impl Fn() -> Result<()>) -> Result<Reservation<'_>> {
        let Some(share) = &self.share else {
            return Ok(Reservation { _place: Some(self.wait_for(bytes, false, go_on)?), bytes });
        };
        self.resize(&mut lock(share), bytes, go_on)?;
        Ok(Reservation { _place: None, bytes })
    }

    fn resize(&self, share: &mut Share, bytes: u64, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let wanted = bytes.max(share.least);
        let held = lock(&self.bank.ledger).entry(share.ticket).bytes;
        let is_open = lock(&self.bank.ledger).entry(share.ticket).is_open;
        if wanted <= held {
            self.bank.change(|ledger| ledger.entry(share.ticket).bytes = wanted);
        } else if is_open {
            let more = self.wait_for(wanted - held, true, go_on)?;
            let mut ledger = lock(&self.bank.ledger);
            ledger.entry(more.ticket).bytes = 0;
            ledger.entry(share.ticket).bytes = wanted;
            share.least = wanted;
        } else {
            // Two closed shares could wait for each other.
            return Err(self.blame_others(Error::Budget { least_bytes: wanted }));
        }
        Ok(())
    }

    fn wait_for(
        &self,
        bytes: u64,
        is_open: bool,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<Place<'_>> {
        let bank = &*self.bank;
        let ticket = bank.change(|ledger| ledger.request(self.terms.job.clone(), bytes, is_open));
        let place = Place { bank, ticket };
        loop {
            // Not under the ledger's lock, since it calls interceptors.
            go_on()?;
            let mut ledger = lock(&bank.ledger);
            if ledger.entry(ticket).is_held {
                return Ok(place);
            }
            let waited = ledger.entry(ticket).since.elapsed();
            let left = match self.terms.longest_wait {
                Some(longest) if waited >= longest => {
                    return Err(timed_out(&ledger, bytes, longest));
                }
                Some(longest) => longest - waited,
                None if bytes > ledger.obtainable_bytes() => {
                    return Err(crowded_out(&ledger, bytes));
                }
                None => PATIENCE,
            };
            drop(bank.granted.wait_timeout(ledger, left.min(PATIENCE)));
        }
    }

    /// Turns a refusal for lack of memory into a timeout, if it is only the other jobs that leave too little.
    pub fn blame_others(&self, error: Error) -> Error {
        let ledger = lock(&self.bank.ledger);
        match error {
            Error::Budget { least_bytes }
                if least_bytes <= ledger.total.min(self.terms.most_bytes) =>
            {
                crowded_out(&ledger, least_bytes)
            }
            other => other,
        }
    }
}

fn timed_out(ledger: &Ledger, needed: u64, longest_wait: Duration) -> Error {
    let message = format!(
        "the job needs {}, and did not get it within {}; other jobs hold {} of the runtime's {}",
        Bytes(needed),
        Seconds(longest_wait.as_secs_f64()),
        Bytes(ledger.total - ledger.free_bytes()),
        Bytes(ledger.total)
    );
    Error::Timeout(message.into())
}

fn crowded_out(ledger: &Ledger, needed: u64) -> Error {
    let message = format!(
        "the job needs {}, and other jobs leave less of the runtime's {}; finish or drop any \
         unfinished `Arrivals` first, or give the runtime more memory",
        Bytes(needed),
        Bytes(ledger.total)
    );
    Error::Timeout(message.into())
}

impl Bank {
    /// Changes the ledger, and grants whatever can then be granted.
    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let has_waiting = ledger.entries.iter().any(|entry| !entry.is_held);
        let result = change(&mut ledger);
        // To wake nobody would still be a system call.
        if ledger.admit() && has_waiting {
            self.granted.notify_all();
        }
        result
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.bank.change(|ledger| ledger.remove(self.ticket));
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if let Some(share) = &self.share {
            drop(Place { bank: &self.bank, ticket: lock(share).ticket });
        }
    }
}
