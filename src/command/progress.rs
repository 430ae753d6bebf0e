//! Runs a plan with a progress bar, and stops it cleanly at Ctrl-C.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{Monitor, Outputs, Plan, coordinator::Interceptor};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGXFSZ},
    flag,
};

use super::Result;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(20);
const STEPS: u64 = 10_000;

pub fn run(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // A second signal kills, for a run that hangs in the system, as on a dead network disk.
        flag::register_conditional_default(signal, is_interrupted.clone())?;
        flag::register(signal, is_interrupted.clone())?;
    }
    // Caught, a limit on the size of files is an error of the write, and not the end of the process.
    flag::register(SIGXFSZ, Arc::default())?;
    let (monitor, start) = (&Monitor::new(), Instant::now());
    let bar = ProgressBar::new(STEPS)
        .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")?);
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                if is_interrupted.load(Relaxed) {
                    monitor.cancel();
                } else if start.elapsed() > DELAY {
                    bar.set_position((monitor.progress() * STEPS as f64) as u64);
                }
            }
            bar.finish_and_clear();
        })?;
        let outputs = plan.run_with(&[&[monitor as &dyn Interceptor], interceptors].concat());
        drop(running);
        Ok(outputs?)
    })
}
