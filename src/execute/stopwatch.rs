//! Measures the parts of a run.

use std::time::Instant;

use aggplan_planner::{Measured, Measurements, Part};

use crate::Meter;

#[derive(Default)]
pub(crate) struct Stopwatch {
    pub measurements: Measurements,
    /// The parts that have begun, outermost first.
    open: Vec<OpenPart>,
}

struct OpenPart {
    start: Instant,
    earlier_bytes_read: u64,
    peak_bytes: Option<u64>,
}

impl Stopwatch {
    /// `bytes_read` is what has been read so far.
    pub fn begin(&mut self, bytes_read: u64) {
        self.note_peak();
        self.open.push(OpenPart {
            start: Instant::now(),
            earlier_bytes_read: bytes_read,
            peak_bytes: None,
        });
    }

    /// Ends the part that began last.
    pub fn end(&mut self, part: Part, bytes_read: u64) {
        self.note_peak();
        let open = self.open.pop().expect("a part has begun");
        self.measurements.entry(part).or_default().add(Measured {
            runs: 1,
            seconds: open.start.elapsed().as_secs_f64(),
            bytes_read: bytes_read - open.earlier_bytes_read,
            peak_bytes: open.peak_bytes,
        });
    }

    fn note_peak(&mut self) {
        let peak = Meter::take_peak();
        for open in &mut self.open {
            open.peak_bytes = peak.max(open.peak_bytes);
        }
    }
}
