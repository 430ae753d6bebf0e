//! Lets the pieces of a row group follow each other through its columns, each on its own thread.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::runtime::lock;

/// Things that each piece must use after the piece before it.
pub(super) struct Turns<T> {
    /// For each, the piece whose turn it is, and the thing unless a piece has given up.
    things: Vec<Mutex<(usize, Option<T>)>>,
    passed: Vec<Condvar>,
}

/// One piece's way through the things. If it is dropped before the end, later pieces get none of the rest.
pub(super) struct Ticket<T> {
    turns: Arc<Turns<T>>,
    piece: usize,
    next: usize,
}

impl<T> Turns<T> {
    pub fn new(things: Vec<T>) -> Arc<Self> {
        let passed = things.iter().map(|_| Condvar::new()).collect();
        Arc::new(Self {
            things: things.into_iter().map(|thing| Mutex::new((0, Some(thing)))).collect(),
            passed,
        })
    }

    /// Pieces are numbered from 0, and are started in that order.
    pub fn ticket(self: &Arc<Self>, piece: usize) -> Ticket<T> {
        Ticket { turns: self.clone(), piece, next: 0 }
    }
}

impl<T> Ticket<T> {
    /// Waits for the next thing, and uses it.
    pub fn with_next<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let (thing, passed) = (&self.turns.things[self.next], &self.turns.passed[self.next]);
        let waited =
            passed.wait_while(lock(thing), |(turn, thing)| *turn < self.piece && thing.is_some());
        let (turn, thing) = &mut *waited.unwrap_or_else(PoisonError::into_inner);
        let result = work(thing.as_mut()?);
        (*turn, self.next) = (*turn + 1, self.next + 1);
        passed.notify_all();
        Some(result)
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        for (thing, passed) in self.turns.things.iter().zip(&self.turns.passed).skip(self.next) {
            // Not before the earlier pieces are through, since one of them may have the first error.
            let waited = passed
                .wait_while(lock(thing), |(turn, thing)| *turn < self.piece && thing.is_some());
            waited.unwrap_or_else(PoisonError::into_inner).1 = None;
            passed.notify_all();
        }
    }
}
