//! Sorts many columns at once, one in each SIMD lane, on integer keys that keep the order.
//!
//! Rows are sorted in registers in blocks of eight. Batcher's merge exchange then runs on the
//! blocks, with a merge of two blocks in place of each comparison. That serves any number of rows
//! with two small kernels, and whatever cannot affect a wanted rank is left out.
//!
//! For one or two ranks, as of a median, each half of the blocks is sorted by itself, and the ranks
//! are picked from the two halves without merging them.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use super::{Encoding, Key, KeyVectors, key::Native, prefetch};
use crate::{Buffer, Level, Tile, dispatch};

const BLOCK: usize = 8;
/// The bytes of a cache line, and of the widest vector.
const LINE: usize = 64;
/// The wanted ranks that are handed on at once, unless one line of columns has more.
const SORTED_BYTES: usize = 8 << 10;
/// There are more rows than a hardware prefetcher follows, and memory gives a run of lines faster than single ones.
const RUN_BYTES: usize = 8 * LINE;

/// The wanted ranks of some columns: a tile whose row `r` holds the `r`-th of those ranks.
pub(crate) struct Sorted<'a> {
    pub ranks: Tile<'a>,
    /// Whether one of these columns may hold a NaN or an infinity, at any rank.
    pub suspect: bool,
}

/// Two sorted blocks become the lower and the higher half of their rows.
#[derive(Clone, Copy)]
struct Merge {
    low: u16,
    high: u16,
    needs_low: bool,
    needs_high: bool,
}

/// The merges that put some ranks of a number of rows in their places.
pub(crate) struct Network {
    blocks: usize,
    ranks: Range<usize>,
    /// The first row of the second half, if the halves are sorted apart.
    split: Option<usize>,
    merges: Vec<Merge>,
}

impl Network {
    /// Past this, selecting in each column is faster: it takes linear time, and the network
    /// n log² n.
    pub const MAX_ROWS: usize = 4096;

    pub fn new(rows: usize, ranks: Range<usize>) -> Self {
        let blocks = rows.div_ceil(BLOCK);
        let mut merges = Vec::with_capacity(most_merges(blocks));
        if ranks.len() <= 2 && blocks > 1 {
            merge_exchange(0..blocks / 2, &mut merges);
            merge_exchange(blocks / 2..blocks, &mut merges);
            return Self { blocks, ranks, split: Some(blocks / 2 * BLOCK), merges };
        }
        merge_exchange(0..blocks, &mut merges);
        let mut is_needed = vec![false; blocks];
        is_needed[ranks.start / BLOCK..ranks.end.div_ceil(BLOCK)].fill(true);
        for merge in merges.iter_mut().rev() {
            let low = usize::from(merge.low);
            let high = usize::from(merge.high);
            merge.needs_low = is_needed[low];
            merge.needs_high = is_needed[high];
            is_needed[low] |= is_needed[high];
            is_needed[high] = is_needed[low];
        }
        merges.retain(|merge| merge.needs_low || merge.needs_high);
        Self { blocks, ranks, split: None, merges }
    }

    /// An upper bound on what a network for this many rows allocates.
    pub fn bytes(rows: usize) -> usize {
        let blocks = rows.div_ceil(BLOCK);
        let keys = blocks * BLOCK * LINE;
        let list = rows * size_of::<&[u8]>();
        keys + SORTED_BYTES.max(keys) + list + blocks + size_of::<Merge>() * most_merges(blocks)
    }

    /// The comparisons for each row.
    pub fn comparisons(&self) -> f64 {
        (19 * self.blocks + 25 * self.merges.len()) as f64 / (self.blocks * BLOCK) as f64
    }

    /// Sorts each column of `tile`, and hands on the wanted ranks from left to right.
    pub fn sort<K: Key>(
        &self,
        level: Level,
        tile: &Tile<'_>,
        encoding: Encoding<K>,
        take: &mut dyn FnMut(Sorted<'_>),
    ) {
        let line = LINE / size_of::<K>();
        let stride = (SORTED_BYTES / LINE / self.ranks.len()).max(1) * line;
        let mut keys = Buffer::default();
        let keys = keys.reuse_as(self.blocks * BLOCK * line);
        let mut sorted = Buffer::default();
        let sorted = sorted.reuse_as(self.ranks.len() * stride);
        let rows: Vec<&[K]> = (0..tile.rows()).map(|row| tile.row(row)).collect();
        for start in (0..tile.columns()).step_by(stride) {
            let columns = start..tile.columns().min(start + stride);
            let width = columns.len();
            let input = Unsorted { rows: &rows, columns, encoding };
            // No float has one byte, so that copy of the kernel is never compiled.
            let ends = if const { size_of::<K>() > 1 } && encoding.infinity.is_some() {
                sort_at::<K, true>(level, self, &input, keys, sorted)
            } else {
                sort_at::<K, false>(level, self, &input, keys, sorted)
            };
            let ranks = Tile::strided(
                tile.dtype(),
                bytemuck::cast_slice(sorted),
                self.ranks.len(),
                width,
                stride,
            );
            take(Sorted {
                ranks: ranks.expect("a row for each rank"),
                suspect: ends.iter().any(|&key| encoding.is_non_finite(encoding.toggle(key))),
            });
        }
    }
}

fn most_merges(blocks: usize) -> usize {
    let depth = blocks.next_power_of_two().ilog2() as usize;
    blocks / 2 * (depth * (depth + 1) / 2)
}

/// Appends the comparisons of Batcher's merge exchange (Knuth, algorithm 5.2.2M).
fn merge_exchange(blocks: Range<usize>, merges: &mut Vec<Merge>) {
    let top = blocks.len().next_power_of_two() / 2;
    let mut bit = top;
    while bit > 0 {
        let mut span = top;
        let mut side = 0;
        let mut distance = bit;
        loop {
            for low in (0..blocks.len() - distance).filter(|low| low & bit == side) {
                let high = low + distance;
                merges.push(Merge {
                    low: (blocks.start + low) as u16,
                    high: (blocks.start + high) as u16,
                    needs_low: true,
                    needs_high: true,
                });
            }
            if span == bit {
                break;
            }
            distance = span - bit;
            span /= 2;
            side = bit;
        }
        bit /= 2;
    }
}

/// The columns that one call of the kernel sorts.
struct Unsorted<'c, K> {
    rows: &'c [&'c [K]],
    columns: Range<usize>,
    encoding: Encoding<K>,
}

macro_rules! exchange {
    ($simd:ident, $rows:ident: $($low:literal $high:literal),*) => {$(
        ($rows[$low], $rows[$high]) = $simd.ordered($rows[$low], $rows[$high]);
    )*};
}

fn sort_at<K: Key, const IS_FLOAT: bool>(
    level: Level,
    network: &Network,
    of: &Unsorted<'_, K>,
    keys: &mut [K],
    sorted: &mut [K],
) -> [K; 2] {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if let Some(wider) = super::skylake::Wider::at(level) {
        return wider.run(
            #[inline(always)]
            || sort_columns::<_, K, IS_FLOAT>(wider, network, of, keys, sorted),
        );
    }
    dispatch!(level, simd => sort_columns::<_, K, IS_FLOAT>(Native(simd), network, of, keys, sorted))
}

/// Writes the values at the wanted ranks into `sorted`, and returns the least and the greatest key.
#[inline(always)]
fn sort_columns<V: KeyVectors<K>, K: Key, const IS_FLOAT: bool>(
    simd: V,
    network: &Network,
    of: &Unsorted<'_, K>,
    keys: &mut [K],
    sorted: &mut [K],
) -> [K; 2] {
    let lanes = V::LEN;
    // A local copy, which no store through `keys` can change.
    let encoding = &{ of.encoding };
    let stride = sorted.len() / network.ranks.len();
    let keys = &mut keys[..network.blocks * BLOCK * lanes];
    let mut least = simd.splat(K::ZERO);
    let mut greatest = simd.splat(K::ZERO);
    // While one run of every row is sorted, the next is asked for: a few rows with each vector, between its merges.
    let run = RUN_BYTES / size_of::<K>();
    let share = of.rows.len().div_ceil(run / lanes);
    let interval = ((network.blocks + network.merges.len()) / share).max(1);
    for column in of.columns.clone().step_by(lanes) {
        let end = column + lanes;
        let next_run = (column / run + 1) * run;
        let mut wait = 0;
        let mut unasked = of.rows.iter().skip(column % run / lanes * share).take(share);
        let mut ask = || {
            if wait == 0 {
                wait = interval;
                if let Some(row) = unasked.next() {
                    ask_for_run(row, next_run);
                }
            }
            wait -= 1;
        };
        for (rows, block) in of.rows.chunks(BLOCK).zip(keys.chunks_exact_mut(BLOCK * lanes)) {
            let mut keys = [least; BLOCK];
            match rows.as_array::<BLOCK>() {
                Some(rows) if end <= of.columns.end => {
                    for row in 0..BLOCK {
                        keys[row] =
                            simd.toggled::<IS_FLOAT>(simd.load(&rows[row][column..end]), encoding);
                    }
                }
                _ => {
                    // Rows that are missing from the last block sort after all the others.
                    block.fill(K::LARGEST);
                    for (row, keys) in rows.iter().zip(block.chunks_exact_mut(lanes)) {
                        let bits = simd.load(
                            row.get(column..end).unwrap_or_else(|| padded(&row[column..], keys)),
                        );
                        simd.store(simd.toggled::<IS_FLOAT>(bits, encoding), keys);
                    }
                    load(simd, block, &mut keys);
                }
            }
            exchange!(simd, keys: 0 1, 2 3, 4 5, 6 7, 0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
            exchange!(simd, keys: 0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
            store(simd, &keys, block);
            ask();
            least = simd.lesser(least, keys[0]);
            let last_row = simd.load(&block[(rows.len() - 1) * lanes..][..lanes]);
            greatest = simd.greater(greatest, last_row);
        }
        for &Merge { low, high, needs_low, needs_high } in &network.merges {
            ask();
            let (before, after) = keys.split_at_mut(usize::from(high) * BLOCK * lanes);
            let low = &mut before[usize::from(low) * BLOCK * lanes..][..BLOCK * lanes];
            let high = &mut after[..BLOCK * lanes];
            match (needs_low, needs_high) {
                (true, true) => merge::<V, K, true, true>(simd, low, high),
                (true, false) => merge::<V, K, true, false>(simd, low, high),
                (false, _) => merge::<V, K, false, true>(simd, low, high),
            }
        }
        let rows = sorted.chunks_exact_mut(stride);
        let at = column - of.columns.start;
        if let Some(split) = network.split {
            for (rank, row) in network.ranks.clone().zip(rows) {
                let (first_half, second_half) = keys.split_at(split * lanes);
                let key = pick(simd, first_half, second_half, rank);
                simd.store(simd.toggled::<IS_FLOAT>(key, encoding), &mut row[at..][..lanes]);
            }
        } else {
            for (key, row) in keys[network.ranks.start * lanes..].chunks_exact(lanes).zip(rows) {
                simd.store(
                    simd.toggled::<IS_FLOAT>(simd.load(key), encoding),
                    &mut row[at..][..lanes],
                );
            }
        }
    }
    simd.store(least, &mut keys[..lanes]);
    simd.store(greatest, &mut keys[lanes..2 * lanes]);
    keys[..2 * lanes].iter().fold([K::ZERO; 2], |[low, high], &key| [low.min(key), high.max(key)])
}

/// The key at `rank` in the union of two sorted runs: the greatest `min(a[i], b[rank - i])`, where a
/// run goes on past its end with infinities.
#[inline(always)]
fn pick<V: KeyVectors<K>, K: Key>(simd: V, a: &[K], b: &[K], rank: usize) -> V::Vector {
    let lanes = V::LEN;
    let a_len = a.len() / lanes;
    let b_len = b.len() / lanes;
    let first = (rank + 1).saturating_sub(b_len);
    let last = rank.min(a_len - 1);
    let mut picked = simd.splat(K::LEAST);
    let b_rows = b[(rank - last) * lanes..(rank + 1 - first) * lanes].chunks_exact(lanes).rev();
    for (a, b) in a[first * lanes..].chunks_exact(lanes).zip(b_rows) {
        picked = simd.greater(picked, simd.lesser(simd.load(a), simd.load(b)));
    }
    for (run, other_len) in [(a, b_len), (b, a_len)] {
        if let Some(row) = rank.checked_sub(other_len) {
            picked = simd.greater(picked, simd.load(&run[row * lanes..][..lanes]));
        }
    }
    picked
}

#[inline(always)]
fn ask_for_run<K>(row: &[K], start: usize) {
    for line in 0..RUN_BYTES / LINE {
        prefetch(row, start + line * LINE / size_of::<K>());
    }
}

/// The end of a row, and then zeros.
#[cold]
fn padded<'r, K: Key>(end: &[K], room: &'r mut [K]) -> &'r [K] {
    room.fill(K::ZERO);
    room[..end.len()].copy_from_slice(end);
    room
}

#[inline(always)]
fn load<V: KeyVectors<K>, K: Key>(simd: V, block: &[K], keys: &mut [V::Vector]) {
    for row in 0..BLOCK {
        keys[row] = simd.load(&block[row * V::LEN..][..V::LEN]);
    }
}

#[inline(always)]
fn store<V: KeyVectors<K>, K: Key>(simd: V, keys: &[V::Vector], block: &mut [K]) {
    for row in 0..BLOCK {
        simd.store(keys[row], &mut block[row * V::LEN..][..V::LEN]);
    }
}

/// The compiler drops the comparisons that lead only to a half that is not stored.
#[inline(always)]
fn merge<V: KeyVectors<K>, K: Key, const LOW: bool, const HIGH: bool>(
    simd: V,
    low: &mut [K],
    high: &mut [K],
) {
    let mut keys = [simd.splat(K::ZERO); 2 * BLOCK];
    load(simd, low, &mut keys[..BLOCK]);
    load(simd, high, &mut keys[BLOCK..]);
    exchange!(simd, keys: 0 8, 4 12, 4 8, 2 10, 6 14, 6 10, 2 4, 6 8, 10 12);
    exchange!(simd, keys: 1 9, 5 13, 5 9, 3 11, 7 15, 7 11, 3 5, 7 9, 11 13);
    exchange!(simd, keys: 1 2, 3 4, 5 6, 7 8, 9 10, 11 12, 13 14);
    if LOW {
        store(simd, &keys[..BLOCK], low);
    }
    if HIGH {
        store(simd, &keys[BLOCK..], high);
    }
}
