//! Reads a tensor with any strides as if it were in row-major order.
//!
//! A range of its values is a few boxes. Each box is halved until the stored values that it spans
//! are worth one read, and its own values are then picked out of those.

use aggplan_planner::geometry::SHORT_RUN_BYTES;

use super::{Entry, encoding::StorageOrder};
use crate::Result;

pub(super) struct Strided<'s> {
    pub shape: &'s [usize],
    /// In values, for each axis.
    pub strides: &'s [u64],
    /// The bytes of a stored value.
    pub size: usize,
    /// Copies stored values, from the one at this index on.
    pub fetch: &'s mut dyn FnMut(u64, &mut [u8]) -> Result<()>,
    pub conversion: &'s mut [u8],
}

/// One axis of a box, with its steps in values.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    stored_step: u64,
    row_major_step: usize,
}

/// How many stored values there are from a tensor's first to its last, unless that overflows.
pub(super) fn span(shape: &[usize], strides: &[u64]) -> Option<u64> {
    if shape.contains(&0) {
        return Some(0);
    }
    let mut span = 1u64;
    for (&len, &stride) in shape.iter().zip(strides) {
        span = span.checked_add(stride.checked_mul(len as u64 - 1)?)?;
    }
    Some(span)
}

/// If a tensor is stored transposed, in about how many reads any stretch of its rows lies.
pub(super) fn scattered_reads(entry: &Entry) -> Option<u64> {
    let StorageOrder::Strided(strides) = &entry.encoding.order else { return None };
    let outermost = strides.iter().position(|&stride| stride > 0)?;
    let is_transposed = strides[outermost..].iter().any(|&stride| stride > strides[outermost]);
    let row_len = entry.shape[outermost + 1..].iter().product::<usize>() as u64;
    let reads = row_len.min(entry.spanned_bytes() / SHORT_RUN_BYTES as u64);
    (is_transposed && reads > 1).then_some(reads)
}

impl Strided<'_> {
    /// Fills `into` with the values from the one that is at `start` in row-major order.
    pub fn copy(&mut self, mut start: usize, mut into: &mut [u8]) -> Result<()> {
        let mut axes = Vec::with_capacity(self.shape.len());
        while !into.is_empty() {
            let first = self.largest_box(start, into.len() / self.size, &mut axes);
            let count: usize = axes.iter().map(|axis| axis.len).product();
            let (filled, rest) = into.split_at_mut(count * self.size);
            self.copy_box(first, &mut axes, filled)?;
            start += count;
            into = rest;
        }
        Ok(())
    }

    /// Finds the largest box of at most `most` values that follow each other from `start` on.
    /// `axes` gets its axes, the last one first. Returns the stored index of its first value.
    fn largest_box(&self, start: usize, most: usize, axes: &mut Vec<Axis>) -> u64 {
        axes.clear();
        let mut first = 0;
        let mut row_major_step = 1;
        let mut can_grow = true;
        for (&whole, &stored_step) in self.shape.iter().zip(self.strides).rev() {
            let coordinate = start / row_major_step % whole;
            first += coordinate as u64 * stored_step;
            if can_grow {
                let len = (whole - coordinate).min(most / row_major_step);
                if len > 1 {
                    axes.push(Axis { len, stored_step, row_major_step });
                }
                can_grow = len == whole;
            }
            row_major_step *= whole;
        }
        first
    }

    fn copy_box(&mut self, first: u64, axes: &mut [Axis], into: &mut [u8]) -> Result<()> {
        let reach = |axis: &Axis| axis.stored_step * (axis.len as u64 - 1);
        let span = 1 + axes.iter().map(reach).sum::<u64>();
        let long_axes = (0..axes.len()).filter(|&at| axes[at].len > 1);
        let Some(widest) = long_axes.max_by_key(|&at| axes[at].stored_step) else {
            return (self.fetch)(first, &mut into[..self.size]);
        };
        let axis = axes[widest];
        let gap = axis.stored_step.saturating_sub(span - reach(&axis));
        let fits = span <= (self.conversion.len() / self.size) as u64;
        if fits && gap <= (SHORT_RUN_BYTES / self.size) as u64 {
            let stored = &mut self.conversion[..span as usize * self.size];
            (self.fetch)(first, stored)?;
            pick(self.size, axes, stored, into);
            return Ok(());
        }
        let half = axis.len / 2;
        axes[widest].len = half;
        self.copy_box(first, axes, into)?;
        axes[widest].len = axis.len - half;
        let later = &mut into[half * axis.row_major_step * self.size..];
        self.copy_box(first + half as u64 * axis.stored_step, axes, later)?;
        axes[widest].len = axis.len;
        Ok(())
    }
}

/// Copies the values of a box out of the stored values that it spans.
fn pick(size: usize, axes: &[Axis], stored: &[u8], into: &mut [u8]) {
    match size {
        1 => pick_values::<1>(axes, stored.as_chunks().0, into.as_chunks_mut().0),
        2 => pick_values::<2>(axes, stored.as_chunks().0, into.as_chunks_mut().0),
        4 => pick_values::<4>(axes, stored.as_chunks().0, into.as_chunks_mut().0),
        _ => pick_values::<8>(axes, stored.as_chunks().0, into.as_chunks_mut().0),
    }
}

fn pick_values<const SIZE: usize>(axes: &[Axis], stored: &[[u8; SIZE]], into: &mut [[u8; SIZE]]) {
    let Some((axis, inner)) = axes.split_last() else { return };
    for at in 0..axis.len {
        let from = at * axis.stored_step as usize;
        let to = at * axis.row_major_step;
        if inner.is_empty() {
            into[to] = stored[from];
        } else {
            pick_values(inner, &stored[from..], &mut into[to..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Strided, span};

    #[test]
    fn any_range_under_any_strides_has_the_values_at_its_coordinates() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let shape: Vec<usize> = (0..random.usize(1..5)).map(|_| random.usize(1..6)).collect();
            let mut stride = || random.choice([0, 1, 2, 5, 30, 700]).unwrap();
            let strides: Vec<u64> = shape.iter().map(|_| stride()).collect();
            let storage: Vec<u32> = (0..span(&shape, &strides).unwrap() as u32).collect();
            let stored_index = |mut rest: usize| {
                let mut index = 0;
                for (&len, &stride) in shape.iter().zip(&strides).rev() {
                    index += (rest % len) as u32 * stride as u32;
                    rest /= len;
                }
                index
            };
            let count: usize = shape.iter().product();
            let start = random.usize(..count);
            let end = random.usize(start..=count);
            let mut fetch = |index: u64, into: &mut [u8]| {
                let stored = &storage[index as usize..][..into.len() / 4];
                into.copy_from_slice(bytemuck::cast_slice(stored));
                Ok(())
            };
            let conversion = &mut vec![0; 4 << random.usize(..12)];
            let mut source = Strided {
                shape: &shape,
                strides: &strides,
                size: 4,
                fetch: &mut fetch,
                conversion,
            };
            let mut found = vec![0u32; end - start];
            source.copy(start, bytemuck::cast_slice_mut(&mut found)).unwrap();
            assert_eq!(found, (start..end).map(stored_index).collect::<Vec<_>>());
        }
    }
}
