//! Times work on a machine that other programs disturb.

use std::time::Instant;

use crate::{Result, Runtime};

pub(super) fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed().as_secs_f64().max(1e-9))
}

/// The lower quartile. Other programs disturb many runs, and the fastest is faster than a long job will be.
pub(super) fn usual(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 4]
}

pub(super) fn usual_seconds<T>(mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    (0..5).map(|_| seconds(&mut work)).collect::<Result<_>>().map(usual)
}

/// The time in which every thread of the runtime does `work`, which is given the thread's number.
pub(super) fn seconds_on_all(
    runtime: &Runtime,
    work: impl Fn(usize) -> Result<()> + Sync,
) -> Result<f64> {
    let pool = runtime.pool()?;
    usual_seconds(|| {
        pool.broadcast(|thread| work(thread.index())).into_iter().collect::<Result<()>>()
    })
}
