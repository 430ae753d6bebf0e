//! Measures this machine for the cost model.
//!
//! `memory`, `files` and `threads` time what the system does. `probes` then times small jobs, and fits each
//! remaining number so that the estimate of its job is that job's time. So a profile follows the kernels and the
//! cost model as they are.

mod files;
mod memory;
mod probes;
mod threads;
mod timing;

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
