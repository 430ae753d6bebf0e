//! Runs a plan with a progress bar, and stops it cleanly at Ctrl-C.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use aggplan::{Monitor, Outputs, Plan};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Result;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);
const STEPS: u64 = 10_000;

pub fn run(plan: &Plan<'_>) -> Result<Outputs> {
    let monitor = Monitor::new();
    let (to_cancel, mut was_asked) = (monitor.clone(), false);
    ctrlc::set_handler(move || {
        // A second signal is for a run that hangs in the system, as on a dead network disk.
        if std::mem::replace(&mut was_asked, true) {
            std::process::exit(1);
        }
        to_cancel.cancel();
    })?;
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")?;
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let monitor = &monitor;
        thread::Builder::new().spawn_scoped(scope, move || {
            if ended.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout) {
                let bar = ProgressBar::new(STEPS).with_style(style);
                while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                    bar.set_position((monitor.progress() * STEPS as f64) as u64);
                }
                bar.finish_and_clear();
            }
        })?;
        let outputs = plan.run_with(monitor);
        drop(running);
        Ok(outputs?)
    })
}
