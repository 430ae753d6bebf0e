//! Sorts many columns at once, one in each SIMD lane, on integer keys that keep the order.
//!
//! Rows are sorted in registers in blocks of eight. Batcher's merge exchange then runs on the
//! blocks, with a merge of two blocks in place of each comparison. That serves any number of rows
//! with two small kernels, and merges that cannot affect a wanted rank are left out.

use alloc::{vec, vec::Vec};
use core::ops::{BitAnd, Range};

use bytemuck::Pod;
use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use half::{bf16, f16};

use crate::{Buffer, Tile};

const BLOCK: usize = 8;
/// A group is the columns whose keys fill one cache line.
const GROUP_BYTES: usize = 64;
/// Keys gathered before any is sorted. Taking only a line from each of many rows defeats the
/// prefetcher, and taking much more than this leaves the second-level cache.
const GATHER_BYTES: usize = 128 << 10;

/// A signed integer that is compared in place of a value.
pub(crate) trait Key: Pod + Ord + BitAnd<Output = Self> {
    const ZERO: Self;
    const LARGEST: Self;

    fn sort(level: Level, group: &mut [Self], merges: &[(u16, u16)]);
}

macro_rules! keys {
    ($($type:ident $vector:ident),*) => {$(
        impl Key for $type {
            const ZERO: Self = 0;
            const LARGEST: Self = $type::MAX;

            fn sort(level: Level, group: &mut [Self], merges: &[(u16, u16)]) {
                #[simd]
                fn sort<S: Simd>(simd: S, group: &mut [$type], merges: &[(u16, u16)]) {
                    const LINE: usize = GROUP_BYTES / size_of::<$type>();
                    let blocks = group.as_chunks_mut::<LINE>().0.as_chunks_mut().0;
                    sort_group::<S, S::$vector, LINE>(simd, blocks, merges);
                }
                dispatch!(level, simd => sort(simd, group, merges));
            }
        }
    )*};
}

keys!(i8 i8s, i16 i16s, i32 i32s, i64 i64s);

/// A type whose values map to keys of the same size and in the same order.
pub(crate) trait Keyed: Pod {
    type Key: Key;
    /// The bits of infinity. Any larger magnitude is NaN.
    const INFINITY: Option<Self::Key>;

    /// Turns a value's bits into its key, and a key back into the bits.
    fn toggle(bits: Self::Key) -> Self::Key;
}

macro_rules! keyed {
    ($($type:ident as $key:ident, $infinity:expr, $toggle:expr;)*) => {$(
        impl Keyed for $type {
            type Key = $key;
            const INFINITY: Option<$key> = $infinity;

            #[inline(always)]
            fn toggle(bits: $key) -> $key {
                let mask: fn($key) -> $key = $toggle;
                bits ^ mask(bits)
            }
        }
    )*};
}

keyed! {
    f16 as i16, Some(0x7c00), |bits| (bits >> 15) & i16::MAX;
    bf16 as i16, Some(0x7f80), |bits| (bits >> 15) & i16::MAX;
    f32 as i32, Some(0xff << 23), |bits| (bits >> 31) & i32::MAX;
    f64 as i64, Some(0x7ff << 52), |bits| (bits >> 63) & i64::MAX;
    i8 as i8, None, |_| 0;
    i16 as i16, None, |_| 0;
    i32 as i32, None, |_| 0;
    i64 as i64, None, |_| 0;
    u8 as i8, None, |_| i8::MIN;
    u16 as i16, None, |_| i16::MIN;
    u32 as i32, None, |_| i32::MIN;
    u64 as i64, None, |_| i64::MIN;
}

/// The wanted ranks of some columns: a tile whose row `r` holds the `r`-th of those ranks.
pub(crate) struct Sorted<'a> {
    pub ranks: Tile<'a>,
    /// Whether one of these columns may hold a NaN or an infinity, at any rank.
    pub suspect: bool,
}

/// The merges that put some ranks of a number of rows in their places.
pub(crate) struct Network {
    blocks: usize,
    ranks: Range<usize>,
    merges: Vec<(u16, u16)>,
}

impl Network {
    /// Past this, selecting in each column is faster: it takes linear time, and the network
    /// n log² n.
    pub const MAX_ROWS: usize = 4096;

    pub fn new(rows: usize, ranks: Range<usize>) -> Self {
        let blocks = rows.div_ceil(BLOCK);
        let mut is_needed = vec![false; blocks];
        is_needed[ranks.start / BLOCK..ranks.end.div_ceil(BLOCK)].fill(true);
        let mut merges = merge_exchange(blocks);
        merges.reverse();
        merges.retain(|&(low, high)| {
            let (low, high) = (usize::from(low), usize::from(high));
            let matters = is_needed[low] || is_needed[high];
            (is_needed[low], is_needed[high]) = (matters, matters);
            matters
        });
        merges.reverse();
        Self { blocks, ranks, merges }
    }

    /// An upper bound on what a network for this many rows allocates.
    pub fn bytes(rows: usize) -> usize {
        let blocks = rows.div_ceil(BLOCK);
        GATHER_BYTES.max(Self::group_stride(blocks)) + blocks + 4 * most_merges(blocks)
    }

    /// The comparisons for each value, at most.
    pub fn comparisons(rows: usize) -> f64 {
        let blocks = rows.div_ceil(BLOCK);
        (19 * blocks + 25 * merge_exchange(blocks).len()) as f64 / rows.max(1) as f64
    }

    /// One spare line keeps the groups from falling into the same cache sets.
    fn group_stride(blocks: usize) -> usize {
        (blocks * BLOCK + 1) * GROUP_BYTES
    }

    /// Sorts each column of `tile`, and hands on the wanted ranks from left to right.
    pub fn sort<T: Keyed>(&self, level: Level, tile: &Tile<'_>, take: &mut dyn FnMut(Sorted<'_>)) {
        let line = GROUP_BYTES / size_of::<T>();
        let stride = Self::group_stride(self.blocks) / size_of::<T>();
        let groups = (GATHER_BYTES / Self::group_stride(self.blocks)).max(1);
        let groups = groups.min(tile.columns().div_ceil(line)).max(1);
        let mut buffer = Buffer::default();
        let keys = buffer.reuse_as::<T::Key>(groups * stride);
        for start in (0..tile.columns()).step_by(groups * line) {
            let part = tile.part(0..tile.rows(), start..tile.columns().min(start + groups * line));
            let suspect = dispatch!(level, simd => gather::<_, T>(simd, &part, stride, keys));
            let widths = (0..part.columns()).step_by(line).map(|at| line.min(part.columns() - at));
            for (group, width) in keys.chunks_exact_mut(stride).zip(widths) {
                group[tile.rows() * line..].fill(T::Key::LARGEST);
                T::Key::sort(level, group, &self.merges);
                let wanted = &mut group[self.ranks.start * line..self.ranks.end * line];
                dispatch!(level, simd => toggle::<_, T>(simd, wanted));
                let bytes = bytemuck::cast_slice(wanted);
                let ranks = Tile::strided(tile.dtype(), bytes, self.ranks.len(), width, line);
                take(Sorted { ranks: ranks.expect("a line for each rank"), suspect });
            }
        }
    }
}

fn most_merges(blocks: usize) -> usize {
    let depth = blocks.next_power_of_two().ilog2() as usize;
    blocks / 2 * (depth * (depth + 1) / 2)
}

/// The comparisons of Batcher's merge exchange (Knuth, algorithm 5.2.2M).
fn merge_exchange(len: usize) -> Vec<(u16, u16)> {
    let mut pairs = Vec::with_capacity(most_merges(len));
    let top = len.next_power_of_two() / 2;
    let mut bit = top;
    while bit > 0 {
        let (mut span, mut side, mut distance) = (top, 0, bit);
        loop {
            let lows = (0..len - distance).filter(|low| low & bit == side);
            pairs.extend(lows.map(|low| (low as u16, (low + distance) as u16)));
            if span == bit {
                break;
            }
            (distance, span, side) = (span - bit, span / 2, bit);
        }
        bit /= 2;
    }
    pairs
}

/// Writes the keys of each group of columns row after row. Returns whether any is not finite.
#[simd]
fn gather<S: Simd, T: Keyed>(_: S, tile: &Tile<'_>, stride: usize, keys: &mut [T::Key]) -> bool {
    let line = GROUP_BYTES / size_of::<T>();
    let mut largest = [T::Key::ZERO; GROUP_BYTES];
    let mut convert = |bits: &[T::Key], keys: &mut [T::Key]| {
        // The copy tells the compiler that reading and writing do not overlap.
        let mut converted = [T::Key::ZERO; GROUP_BYTES];
        for ((key, largest), &bits) in converted.iter_mut().zip(&mut largest).zip(&bits[..line]) {
            *key = T::toggle(bits);
            *largest = (bits & T::Key::LARGEST).max(*largest);
        }
        keys[..line].copy_from_slice(&converted[..line]);
    };
    for row in 0..tile.rows() {
        let lines = tile.row::<T::Key>(row).chunks_exact(line);
        let (rest, mut at) = (lines.remainder(), row * line);
        for bits in lines {
            convert(bits, &mut keys[at..]);
            at += stride;
        }
        if !rest.is_empty() {
            let mut padded = [T::Key::ZERO; GROUP_BYTES];
            padded[..rest.len()].copy_from_slice(rest);
            convert(&padded, &mut keys[at..]);
        }
    }
    T::INFINITY.is_some_and(|infinity| largest[..line].iter().any(|&bits| bits >= infinity))
}

#[simd]
fn toggle<S: Simd, T: Keyed>(_: S, keys: &mut [T::Key]) {
    keys.iter_mut().for_each(|key| *key = T::toggle(*key));
}

macro_rules! exchange {
    ($rows:ident: $($low:literal $high:literal),*) => {$(
        ($rows[$low], $rows[$high]) = ($rows[$low].min($rows[$high]), $rows[$low].max($rows[$high]));
    )*};
}

#[inline(always)]
fn sort_group<S: Simd, V: SimdBase<S>, const LINE: usize>(
    simd: S,
    blocks: &mut [[[V::Element; LINE]; BLOCK]],
    merges: &[(u16, u16)],
) {
    for lane in (0..LINE).step_by(V::LEN) {
        let lanes = lane..lane + V::LEN;
        let mut rows = [V::splat(simd, V::Element::default()); 2 * BLOCK];
        for block in blocks.iter_mut() {
            for row in 0..BLOCK {
                rows[row] = V::from_slice(simd, &block[row][lanes.clone()]);
            }
            exchange!(rows: 0 1, 2 3, 4 5, 6 7, 0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
            exchange!(rows: 0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
            for row in 0..BLOCK {
                rows[row].store_slice(&mut block[row][lanes.clone()]);
            }
        }
        for &(low, high) in merges {
            let (low, high) = (usize::from(low), usize::from(high));
            for row in 0..BLOCK {
                rows[row] = V::from_slice(simd, &blocks[low][row][lanes.clone()]);
                rows[BLOCK + row] = V::from_slice(simd, &blocks[high][row][lanes.clone()]);
            }
            exchange!(rows: 0 8, 4 12, 4 8, 2 10, 6 14, 6 10, 2 4, 6 8, 10 12);
            exchange!(rows: 1 9, 5 13, 5 9, 3 11, 7 15, 7 11, 3 5, 7 9, 11 13);
            exchange!(rows: 1 2, 3 4, 5 6, 7 8, 9 10, 11 12, 13 14);
            for row in 0..BLOCK {
                rows[row].store_slice(&mut blocks[low][row][lanes.clone()]);
                rows[BLOCK + row].store_slice(&mut blocks[high][row][lanes.clone()]);
            }
        }
    }
}
