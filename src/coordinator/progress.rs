//! The share of a job that is done. It never falls.
//!
//! Each part of the job is allotted a stretch of the way from 0 to 1, and counts its own work along that.

use std::sync::Mutex;

use crate::runtime::lock;

#[derive(Default)]
pub(crate) struct Progress(Mutex<Stretch>);

#[derive(Default)]
struct Stretch {
    start: f64,
    end: f64,
    done: u64,
    expected: u64,
}

impl Stretch {
    fn position(&self) -> f64 {
        let share = (self.done as f64 / self.expected.max(1) as f64).min(1.0);
        self.start + (self.end - self.start) * share
    }
}

impl Progress {
    /// Gives the next part a share of the way that is left up to `goal`. Returns where that part ends.
    pub fn allot(&self, share: f64, goal: f64) -> f64 {
        let mut stretch = lock(&self.0);
        let start = stretch.position();
        // Parts that are expected to take no time at all have a share of 0 / 0.
        let share = if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) };
        let end = start + (goal - start).max(0.0) * share;
        *stretch = Stretch { start, end, done: 0, expected: u64::MAX };
        end
    }

    /// Says how much work the part that was last allotted will count.
    pub fn expect(&self, work: u64) {
        lock(&self.0).expected = work;
    }

    /// Ends that part, whatever it has counted.
    pub fn complete(&self) {
        let mut stretch = lock(&self.0);
        stretch.start = stretch.end;
    }

    /// Counts some work, and returns the share of the job that is done.
    pub(super) fn advance(&self, work: u64) -> f64 {
        let mut stretch = lock(&self.0);
        stretch.done += work;
        stretch.position()
    }
}
