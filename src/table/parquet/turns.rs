//! Lets the pieces of a row group follow each other through its columns, each on its own thread.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::runtime::lock;

/// Things that each piece must use after the piece before it.
pub(super) struct Turns<T> {
    stations: Vec<Station<T>>,
}

struct Station<T> {
    turn: Mutex<Turn<T>>,
    passed: Condvar,
}

struct Turn<T> {
    /// The piece whose turn it is.
    piece: usize,
    /// Nothing, once a piece has given up.
    thing: Option<T>,
}

impl<T> Station<T> {
    /// Waits until it is a piece's turn, or an earlier piece has given up.
    fn wait(&self, piece: usize) -> MutexGuard<'_, Turn<T>> {
        let is_taken = |turn: &mut Turn<T>| turn.piece < piece && turn.thing.is_some();
        self.passed.wait_while(lock(&self.turn), is_taken).unwrap_or_else(PoisonError::into_inner)
    }
}

/// One piece's way through the things. If it is dropped before the end, later pieces get none of the rest.
pub(super) struct Ticket<T> {
    turns: Arc<Turns<T>>,
    piece: usize,
    next: usize,
}

impl<T> Turns<T> {
    pub fn new(things: Vec<T>) -> Arc<Self> {
        let station = |thing| Station {
            turn: Mutex::new(Turn { piece: 0, thing: Some(thing) }),
            passed: Condvar::new(),
        };
        Arc::new(Self { stations: things.into_iter().map(station).collect() })
    }

    /// Pieces are numbered from 0, and are started in that order.
    pub fn ticket(self: &Arc<Self>, piece: usize) -> Ticket<T> {
        Ticket { turns: self.clone(), piece, next: 0 }
    }
}

impl<T> Ticket<T> {
    /// Waits for the next thing, and uses it.
    pub fn with_next<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let station = &self.turns.stations[self.next];
        let mut turn = station.wait(self.piece);
        let result = work(turn.thing.as_mut()?);
        turn.piece += 1;
        self.next += 1;
        station.passed.notify_all();
        Some(result)
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        for station in &self.turns.stations[self.next..] {
            // Not before the earlier pieces are through, since one of them may have the first error.
            station.wait(self.piece).thing = None;
            station.passed.notify_all();
        }
    }
}
