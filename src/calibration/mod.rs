//! Measures this machine for the cost model.
//!
//! `memory`, `files` and `threads` time what the system does. `probes` then times small jobs, and fits each
//! remaining number so that the estimate of its job is that job's time. So a profile follows the kernels and the
//! cost model as they are.

mod files;
mod memory;
mod probes;
mod threads;

use std::time::Instant;

use crate::{Machine, Result, Runtime, storage::allocate};

/// The values that are read, which no cache should hold. Half of a small budget takes their place.
const MOST_BYTES: u64 = 256 << 20;
const LEAST_BYTES: u64 = 64 << 20;

impl Runtime {
    /// Measures the machine, with this runtime's threads and its folder for temporary files, for
    /// [`RuntimeBuilder::machine`](crate::RuntimeBuilder::machine). It takes about ten seconds, in which nothing
    /// else should be running, and from 200 to 500 MiB.
    pub fn calibrate(&self) -> Result<Machine> {
        let mut buffer = allocate((self.0.budget.total / 2).clamp(LEAST_BYTES, MOST_BYTES))?;
        // Positive, and in no order that would flatter a sort.
        let mut state = 0u64;
        bytemuck::cast_slice_mut(&mut buffer).fill_with(|| {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            ((state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f32
                / (1 << 24) as f32
                + 0.5
        });
        let mut machine = Machine::default();
        memory::measure(self, &buffer, &mut machine)?;
        files::measure(self, &buffer, &mut machine)?;
        threads::measure(self, &mut machine)?;
        probes::fit(self, bytemuck::cast_slice(&buffer), &mut machine)?;
        machine.validate()?;
        Ok(machine.named("calibrated"))
    }
}

fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed().as_secs_f64().max(1e-9))
}

/// The lower quartile. Other programs disturb many runs, and the fastest is faster than a long job will be.
fn usual(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 4]
}

fn usual_seconds<T>(mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    (0..5).map(|_| seconds(&mut work)).collect::<Result<_>>().map(usual)
}

/// The time in which every thread of the runtime does `work`, which is given the thread's number.
fn seconds_on_all(runtime: &Runtime, work: impl Fn(usize) -> Result<()> + Sync) -> Result<f64> {
    let pool = runtime.pool()?;
    usual_seconds(|| {
        pool.broadcast(|thread| work(thread.index())).into_iter().collect::<Result<()>>()
    })
}
