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

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGXFSZ},
    flag,
};

use crate::{Error, Monitor, Outputs, Plan, Result, coordinator::Interceptor};

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(20);
const STEPS: u64 = 10_000;

/// Returns a flag that a signal to stop sets.
fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // A second signal kills, for a run that hangs in the system, as on a dead network disk.
        flag::register_conditional_default(signal, is_interrupted.clone())?;
        flag::register(signal, is_interrupted.clone())?;
    }
    // Caught, a limit on the size of files is an error of the write, and not the end of the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(is_interrupted)
}

pub fn run(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let refused = |cause: std::io::Error| Error::System(cause.to_string());
    let is_interrupted = catch_signals().map_err(refused)?;
    let monitor = &Monitor::new();
    let start = Instant::now();
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left");
    let bar = ProgressBar::new(STEPS).with_style(style.expect("the template is valid"));
    let (running, ended) = mpsc::channel::<()>();
    let watch = move || {
        while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
            if is_interrupted.load(Relaxed) {
                monitor.cancel();
            } else if start.elapsed() > DELAY {
                bar.set_position((monitor.progress() * STEPS as f64) as u64);
            }
        }
        bar.finish_and_clear();
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, watch).map_err(refused)?;
        let outputs = plan.run_with(&[&[monitor as &dyn Interceptor], interceptors].concat());
        drop(running);
        outputs
    })
}
