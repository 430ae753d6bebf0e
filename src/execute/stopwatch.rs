//! Measures the parts of a run.

use std::time::Instant;

use aggplan_planner::{Measured, Measurements, Part};

use super::{Run, Stop};
use crate::Meter;

#[derive(Default)]
pub(super) struct Stopwatch {
    pub measurements: Measurements,
    /// For each part that has begun, outermost first, its peak so far.
    peaks: Vec<Option<u64>>,
}

impl Stopwatch {
    pub fn begin(&mut self) -> Instant {
        self.note_peak();
        self.peaks.push(None);
        Instant::now()
    }

    /// Ends the part that began last.
    pub fn end(&mut self, part: Part, start: Instant, bytes_read: u64) {
        self.note_peak();
        let (seconds, peak_bytes) = (start.elapsed().as_secs_f64(), self.peaks.pop().flatten());
        self.measurements.entry(part).or_default().add(Measured {
            runs: 1,
            seconds,
            bytes_read,
            peak_bytes,
        });
    }

    fn note_peak(&mut self) {
        let peak = Meter::take_peak();
        self.peaks.iter_mut().for_each(|so_far| *so_far = peak.max(*so_far));
    }
}

impl Run<'_> {
    pub(super) fn measured(
        &mut self,
        part: Part,
        work: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (start, bytes_read) = (self.stopwatch.begin(), self.bytes_read());
        work(self)?;
        self.stopwatch.end(part, start, self.bytes_read() - bytes_read);
        Ok(())
    }
}
