//! Ctrl-C, which Python sees only when its main thread asks.

use std::{
    sync::{Mutex, OnceLock},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use aggplan::coordinator::Interceptor;
use pyo3::prelude::*;

/// Asking takes the GIL, for which a busy thread makes us wait 5 ms.
pub const INTERVAL: Duration = Duration::from_millis(100);

/// Ends a run once a signal's handler has raised an exception.
pub struct Signals {
    caller: ThreadId,
    last: Mutex<Instant>,
    pub raised: OnceLock<PyErr>,
}

impl Signals {
    pub fn of_this_thread() -> Self {
        Self {
            caller: thread::current().id(),
            last: Instant::now().into(),
            raised: OnceLock::new(),
        }
    }
}

impl Interceptor for Signals {
    fn heartbeat(&self, _: f64) -> aggplan::Result<()> {
        if thread::current().id() == self.caller
            && let Ok(mut last) = self.last.lock()
            && last.elapsed() >= INTERVAL
        {
            if let Err(exception) = Python::attach(|py| py.check_signals()) {
                self.raised.get_or_init(|| exception);
            }
            *last = Instant::now();
        }
        if self.raised.get().is_some() { Err(aggplan::Error::Cancelled) } else { Ok(()) }
    }
}
