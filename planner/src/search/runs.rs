//! The stretches of an axis that no task spans, summed up so that a model of many tensors is quick to plan.

#[derive(Clone)]
pub(super) struct Runs {
    pub longest: u64,
    /// For each power of two up to the first that is no shorter than the longest run, the pieces of that length.
    pieces: Vec<u64>,
}

impl Runs {
    pub fn of(lengths: &[u64]) -> Self {
        let longest = lengths.iter().copied().max().unwrap_or(1);
        let of_power = |power: u32| lengths.iter().map(|run| run.div_ceil(1 << power)).sum();
        Self { longest, pieces: (0..=power_for(longest)).map(of_power).collect() }
    }

    /// The pieces that they are cut into. The length is a power of two, or no shorter than any run.
    pub fn pieces(&self, length: u64) -> u64 {
        debug_assert!(length.is_power_of_two() || length >= self.longest);
        self.pieces[power_for(length.min(self.longest)) as usize]
    }
}

fn power_for(length: u64) -> u32 {
    length.next_power_of_two().ilog2()
}
