use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use crate::{Error, Result, error::require, runtime::lock};

/// Gives one record at a time, and can be read once. [`Examples`] makes a source of it.
pub trait ExampleIterator: Send + Sync + 'static {
    /// The next record, or nothing at the end. It is called by one thread at a time. Its error ends
    /// the job, and reaches the caller as [`Error::Source`].
    fn next(&self) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>>;

    /// Frees what it holds. It is called once, perhaps while another thread waits in `next`.
    fn close(&self) {}
}

/// A handle to an [`ExampleIterator`]. Clones share it, and it is closed when the last is dropped.
#[derive(Clone)]
pub struct Examples {
    shared: Arc<Shared>,
}

struct Shared {
    iterator: Box<dyn ExampleIterator>,
    is_closed: AtomicBool,
    turn: std::sync::Mutex<()>,
}

impl Shared {
    fn close(&self) {
        if !self.is_closed.swap(true, SeqCst) {
            self.iterator.close();
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

impl Examples {
    /// Takes over an iterator.
    pub fn new(iterator: impl ExampleIterator) -> Self {
        let shared =
            Shared { iterator: Box::new(iterator), is_closed: false.into(), turn: ().into() };
        Self { shared: shared.into() }
    }

    /// The next record, or nothing at the end. After [`close`](Self::close) it is an error.
    pub fn next(&self) -> Result<Option<Vec<u8>>> {
        let _turn = lock(&self.shared.turn);
        let is_open = || !self.shared.is_closed.load(SeqCst);
        require!(is_open(), "the iterator is closed");
        let record = self
            .shared
            .iterator
            .next()
            .map_err(|cause| cause.downcast().map_or_else(Error::Source, |own| *own))?;
        // One that is closed while it waits may well return an end that is none.
        require!(is_open(), "the iterator is closed");
        Ok(record)
    }

    /// Closes the iterator. It may be repeated, from any thread.
    pub fn close(&self) {
        self.shared.close();
    }
}

impl std::fmt::Debug for Examples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Examples")
            .field("is_closed", &self.shared.is_closed)
            .finish_non_exhaustive()
    }
}
