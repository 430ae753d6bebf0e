//! Writes tensors that no pass computes into an output.

use std::{cmp::Reverse, collections::HashMap};

use aggplan_aggregators::{Buffer, Tile, internal::round_floats};
use itertools::Itertools;

use crate::{
    DType, Diagnostic, Error, Job, NonFinite, Result,
    coordinator::Session,
    error::diagnostic,
    sink::{COPIED_VALUES_AT_ONCE, Writer},
    tensors::{Part, PartReader, cut},
};

pub(super) struct Copier<'c> {
    pub session: &'c Session<'c>,
    pub threads: usize,
    pub values_at_once: usize,
    /// Whether a value may overflow, or be a NaN.
    pub follows_ieee: bool,
    /// The input that the values come from, if nothing has looked at them yet.
    pub unchecked: Option<&'c str>,
}

impl<'c> Copier<'c> {
    /// One that takes no more memory than an output allows for copies.
    pub fn new(session: &'c Session<'c>, job: &Job<'_>) -> Self {
        Self {
            session,
            threads: 1,
            values_at_once: COPIED_VALUES_AT_ONCE as usize,
            follows_ieee: job.non_finite == NonFinite::Keep,
            unchecked: None,
        }
    }

    /// Writes the tensors of a part to the segments of their names. Returns the bytes that it read from files.
    pub fn write(&self, part: &Part<'_>, writer: &Writer) -> Result<u64> {
        let reader = PartReader::new(part, self.session.runtime.0.registry.level());
        let layout = &writer.output.layout;
        let segments = layout.segments.iter().map(|it| (&it.name, it));
        let segments: HashMap<_, _> = segments.collect();
        let tensors = part.entries.iter().sorted_by_key(|entry| Reverse(entry.len())).collect_vec();
        self.session.progress.expect(tensors.iter().map(|entry| entry.len()).sum());
        self.session.for_each(self.threads, tensors.len(), |at| {
            let entry = tensors[at];
            let segment = segments[&entry.name];
            let dtype = writer.output.dtypes[segment.band];
            let mut wide = Buffer::default();
            let mut narrow = Buffer::default();
            for values in cut(0..entry.len() as usize, self.values_at_once) {
                let columns =
                    segment.start + values.start as u64..segment.start + values.end as u64;
                let place = |index: usize| layout.place(segment.band, columns.start + index as u64);
                let bytes = narrow.reuse(values.len() * dtype.size());
                if entry.dtype == dtype {
                    reader.bytes(entry, values.start, bytes)?;
                } else {
                    let floats = wide.reuse_as::<f64>(values.len());
                    reader.floats(entry, values.start, floats)?;
                    if let Err(unfit) = round_floats(floats, dtype, bytes)
                        && !self.follows_ieee
                    {
                        return Err(writer.output.overflow(place(unfit.index), unfit));
                    }
                }
                if !self.follows_ieee
                    && let Some(input) = self.unchecked
                {
                    self.check_finite(input, dtype, bytes, &place)?;
                }
                writer.write(segment.band, 0, columns.clone(), bytes)?;
                self.session.advance(values.len() as u64)?;
            }
            Ok(())
        })?;
        reader.finish()
    }

    fn check_finite(
        &self,
        input: &str,
        dtype: DType,
        bytes: &[u8],
        place: &dyn Fn(usize) -> Diagnostic,
    ) -> Result<()> {
        let count = bytes.len() / dtype.size();
        let tile = Tile::strided(dtype, bytes, 1, count, count)?;
        if tile.is_finite(self.session.runtime.0.registry.level()) {
            return Ok(());
        }
        let index = (0..count).position(|at| !tile.float(0, at).is_finite()).unwrap_or(0);
        Err(Error::NonFinite(diagnostic!(
            format!("{input} has a NaN or an infinity"),
            place(index)
        )))
    }
}
