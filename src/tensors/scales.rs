//! The scales of a tensor of f8 codes: each value is its code times the scale of its block.

use std::ops::Range;

use aggplan_aggregators::{Level, Tile};
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::Result;

/// So many scales are read at a time. They are in the order in which rows need them.
const SCALES_AT_ONCE: usize = 256;

/// Copies the stored values of an entry, from the one at an index on.
type CopyStored<'c> = dyn FnMut(&Entry, u64, &mut [u8]) -> Result<()> + 'c;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scales {
    /// The tensor of scales. Its own `store` is not used.
    tensor: Entry,
    /// How far its store is after that of the codes. This holds when a part's stores follow those of another.
    store_distance: isize,
    /// One for each axis of the codes.
    pub(super) axes: Vec<Blocks>,
}

/// How one axis is cut into blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Blocks {
    /// The last block may be shorter.
    pub len: usize,
    pub count: usize,
}

/// Adjacent values with one scale.
struct Run {
    scale: u64,
    len: usize,
}

impl Scales {
    pub(super) fn new(codes: &Entry, tensor: Entry, axes: Vec<Blocks>) -> Self {
        let store_distance = tensor.store as isize - codes.store as isize;
        Self { tensor: Entry { store: 0, ..tensor }, store_distance, axes }
    }

    /// The tensor of scales, in the part that has these codes.
    pub(super) fn tensor(&self, codes: &Entry) -> Entry {
        Entry { store: codes.store.wrapping_add_signed(self.store_distance), ..self.tensor.clone() }
    }

    /// Scales some decoded values of `codes`, from the one at `start` on.
    pub(super) fn apply(
        &self,
        codes: &Entry,
        start: u64,
        mut values: &mut [f32],
        copy: &mut CopyStored<'_>,
    ) -> Result<()> {
        let mut window =
            Window { tensor: self.tensor(codes), held: 0..0, scales: [0.0; SCALES_AT_ONCE] };
        let mut at = start as usize;
        while !values.is_empty() {
            let run = self.run_from(&codes.shape, at);
            let scale = window.get(run.scale, copy)?;
            let (scaled, rest) = values.split_at_mut(run.len.min(values.len()));
            for value in scaled {
                *value *= scale;
            }
            at += run.len;
            values = rest;
        }
        Ok(())
    }

    /// The run from one value to the end of its block or of its row.
    fn run_from(&self, shape: &[usize], mut at: usize) -> Run {
        let mut len = None;
        let mut scale = 0;
        let mut scales_per_step = 1;
        for (&whole, blocks) in shape.iter().zip(&self.axes).rev() {
            let coordinate = at % whole;
            at /= whole;
            let block = coordinate / blocks.len;
            len.get_or_insert_with(|| whole.min((block + 1) * blocks.len) - coordinate);
            scale += block * scales_per_step;
            scales_per_step *= blocks.count;
        }
        Run { scale: scale as u64, len: len.unwrap_or(1) }
    }
}

/// The scales that were read last.
struct Window {
    tensor: Entry,
    held: Range<u64>,
    scales: [f64; SCALES_AT_ONCE],
}

impl Window {
    fn get(&mut self, index: u64, copy: &mut CopyStored<'_>) -> Result<f32> {
        if !self.held.contains(&index) {
            self.read(index - index % SCALES_AT_ONCE as u64, copy)?;
        }
        Ok(self.scales[(index - self.held.start) as usize] as f32)
    }

    fn read(&mut self, start: u64, copy: &mut CopyStored<'_>) -> Result<()> {
        let tensor = &self.tensor;
        let count = (tensor.len() - start).min(SCALES_AT_ONCE as u64) as usize;
        let mut room = [0u64; SCALES_AT_ONCE];
        let bytes = &mut bytemuck::cast_slice_mut(&mut room)[..count * tensor.dtype.size()];
        copy(tensor, start, &mut bytes[..count * tensor.stored_size()])?;
        tensor.encoding.values.decode(tensor.dtype, bytes);
        Tile::strided(tensor.dtype, bytes, 1, count, count)?
            .widen(Level::baseline(), &mut self.scales[..count]);
        self.held = start..start + count as u64;
        Ok(())
    }
}
