//! Who holds a runtime's memory, who waits for it, and whose turn it is.
//!
//! A request may pass an earlier one that waits, as long as that could not start anyway, because of the
//! jobs from before it. Once those have ended it is *due*, and later requests get only what it will
//! leave over. So a small job is not stuck behind a large one, and the large one waits for a
//! limited number of others.

use std::{sync::Arc, time::Instant};

/// Numbers the requests in the order in which they come.
pub(super) type Ticket = u64;

#[derive(Debug)]
pub(super) struct Ledger {
    pub total: u64,
    /// In the order of their tickets.
    pub entries: Vec<Entry>,
    next_ticket: Ticket,
}

#[derive(Debug)]
pub(super) struct Entry {
    ticket: Ticket,
    pub job: Arc<str>,
    pub bytes: u64,
    /// When it began to wait, or to hold its memory.
    pub since: Instant,
    pub is_held: bool,
    /// Whether its job ends only when its caller says so.
    pub is_open: bool,
    /// The first ticket that came after it was due.
    due_from: Option<Ticket>,
}

impl Ledger {
    pub fn new(total: u64) -> Self {
        Self { total, entries: Vec::new(), next_ticket: 0 }
    }

    /// Adds a request. [`admit`](Self::admit) may then grant it.
    pub fn request(&mut self, job: Arc<str>, bytes: u64, is_open: bool) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        let since = Instant::now();
        let is_held = bytes == 0;
        self.entries.push(Entry { ticket, job, bytes, since, is_held, is_open, due_from: None });
        ticket
    }

    pub fn entry(&mut self, ticket: Ticket) -> &mut Entry {
        let found = self.entries.iter_mut().find(|entry| entry.ticket == ticket);
        found.expect("an entry stays until it is removed")
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.entries.retain(|entry| entry.ticket != ticket);
    }

    fn held_bytes(&self, counts: impl Fn(&Entry) -> bool) -> u64 {
        self.entries.iter().filter(|it| it.is_held && counts(it)).map(|it| it.bytes).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.total - self.held_bytes(|_| true)
    }

    /// What will be free once every job has ended that ends by itself.
    pub fn obtainable_bytes(&self) -> u64 {
        self.total - self.held_bytes(|entry| entry.is_open)
    }

    /// Grants each request whose turn it is. Returns whether there was any.
    pub fn admit(&mut self) -> bool {
        let mut has_admitted = false;
        for at in 0..self.entries.len() {
            if self.entries[at].is_held {
                continue;
            }
            let request = &self.entries[at];
            let mut earlier = self.entries[..at].iter().filter(|entry| !entry.is_held);
            if request.bytes <= self.free_bytes() && earlier.all(|it| self.may_pass(request, it)) {
                self.entries[at].is_held = true;
                self.entries[at].since = Instant::now();
                has_admitted = true;
                continue;
            }
            let before_it = self.held_bytes(|it| it.is_open || it.ticket < request.ticket);
            let is_due = request.bytes <= self.total - before_it;
            let due_from = request.due_from.unwrap_or(self.next_ticket);
            self.entries[at].due_from = is_due.then_some(due_from);
        }
        has_admitted
    }

    fn may_pass(&self, request: &Entry, waiting: &Entry) -> bool {
        // One that must wait for an open job holds up no other.
        let Some(spare) = self.obtainable_bytes().checked_sub(waiting.bytes) else { return true };
        match waiting.due_from {
            Some(due) if request.ticket >= due => {
                request.bytes + self.held_bytes(|it| !it.is_open && it.ticket >= due) <= spare
            }
            // There is no telling when an open job would give its memory back.
            _ => !request.is_open || request.bytes <= spare,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(ledger: &mut Ledger, bytes: u64) -> Ticket {
        let ticket = ledger.request("job".into(), bytes, false);
        ledger.admit();
        ticket
    }

    fn end(ledger: &mut Ledger, ticket: Ticket) {
        ledger.remove(ticket);
        ledger.admit();
    }

    #[test]
    fn small_jobs_pass_a_large_one_until_it_is_due() {
        let ledger = &mut Ledger::new(100);
        let first = ask(ledger, 50);
        let large = ask(ledger, 90);
        let passing = ask(ledger, 30);
        assert!(!ledger.entry(large).is_held && ledger.entry(passing).is_held);

        end(ledger, first);
        let too_much = ask(ledger, 30);
        let left_over = ask(ledger, 10);
        assert!(!ledger.entry(too_much).is_held && ledger.entry(left_over).is_held);
        end(ledger, passing);
        assert!(ledger.entry(large).is_held);
    }

    #[test]
    fn an_open_job_does_not_take_what_a_waiting_one_needs() {
        let ledger = &mut Ledger::new(100);
        let first = ask(ledger, 50);
        let large = ask(ledger, 90);
        let open = ledger.request("round".into(), 20, true);
        ledger.admit();
        assert!(!ledger.entry(open).is_held);
        end(ledger, first);
        end(ledger, large);
        assert!(ledger.entry(open).is_held);
    }
}
