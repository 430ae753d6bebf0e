//! The place of each value in the order of its row.
//!
//! Different integers that lie close together are ranked by counting, in linear time. So a loop can take the
//! ranks of a sort that was done once, and rank them again among fewer rows.

use aggplan_aggregators::{Level, Tile, dispatch};
use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::DType;

const SIGN: u64 = 1 << 63;

/// Ties go by `then`, and then by index. NaNs come last. It allocates 8 bytes for each column.
pub(super) fn rank(level: Level, values: &Tile<'_>, then: Option<&Tile<'_>>, out: &mut [u64]) {
    let mut scratch = vec![0; values.columns()];
    for (row, places) in out.chunks_mut(values.columns()).enumerate() {
        // The keys lie where the places are to be.
        let range = dispatch!(level, simd => write_keys(simd, values, row, places));
        if then.is_some() || !by_counting(range, &mut scratch, places) {
            let tie_key = |column| then.map_or(0, |then| key_at(then, row, column));
            by_sorting(range, tie_key, &mut scratch, places);
        }
    }
}

#[derive(Clone, Copy)]
struct KeyRange {
    least: u64,
    /// From the least key to the greatest.
    span: u64,
}

/// An unsigned number that sorts as the value does. -0 is 0, and all NaNs are the greatest.
#[inline(always)]
fn key_of_float(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    let key = if bits & SIGN == 0 { bits | SIGN } else { !bits };
    if value.is_nan() { u64::MAX } else { key }
}

fn key_at(tile: &Tile<'_>, row: usize, column: usize) -> u64 {
    match tile.integer(row, column) {
        Some(integer) if tile.dtype() == DType::U64 => integer as u64,
        Some(integer) => integer as u64 ^ SIGN,
        None => key_of_float(tile.float(row, column)),
    }
}

#[simd]
fn write_keys<S: Simd>(_: S, values: &Tile<'_>, row: usize, keys: &mut [u64]) -> KeyRange {
    match values.dtype() {
        DType::I64 => {
            for (key, &bits) in keys.iter_mut().zip(values.row::<u64>(row)) {
                *key = bits ^ SIGN;
            }
        }
        DType::F64 => {
            for (key, &value) in keys.iter_mut().zip(values.row::<f64>(row)) {
                *key = key_of_float(value);
            }
        }
        _ => {
            for (column, key) in keys.iter_mut().enumerate() {
                *key = key_at(values, row, column);
            }
        }
    }
    let mut least = u64::MAX;
    let mut greatest = 0;
    for &key in keys.iter() {
        least = least.min(key);
        greatest = greatest.max(key);
    }
    KeyRange { least, span: greatest - least }
}

/// Replaces keys with their places, and returns true, if all differ and `scratch` has room for their range.
///
/// Each key marks a byte. One multiplication then adds up the marks of a word.
fn by_counting(range: KeyRange, scratch: &mut [u64], keys: &mut [u64]) -> bool {
    if range.span / 8 >= scratch.len() as u64 / 2 {
        return false;
    }
    let (words, earlier) = scratch.split_at_mut(range.span as usize / 8 + 1);
    words.fill(0);
    let marks: &mut [u8] = bytemuck::cast_slice_mut(words);
    for key in keys.iter() {
        marks[(key - range.least) as usize] = 1;
    }
    let mut marked = 0;
    for (word, earlier) in words.iter_mut().zip(earlier.iter_mut()) {
        let up_to_each = u64::from_le(*word).wrapping_mul(0x0101_0101_0101_0101);
        *word = (up_to_each << 8).to_le();
        *earlier = marked;
        marked += up_to_each >> 56;
    }
    if marked != keys.len() as u64 {
        return false;
    }
    let earlier_in_word: &[u8] = bytemuck::cast_slice(words);
    for key in keys {
        let at = (*key - range.least) as usize;
        *key = earlier[at / 8] + u64::from(earlier_in_word[at]);
    }
    true
}

/// Replaces keys with their places. Plain words sort fastest, so each has the leading bits of a key
/// above its index, and only those with the same leading bits are compared in full.
fn by_sorting(
    range: KeyRange,
    tie_key: impl Fn(usize) -> u64,
    words: &mut [u64],
    keys: &mut [u64],
) {
    let index_bits = keys.len().next_power_of_two().ilog2();
    let dropped_bits = index_bits.saturating_sub(range.span.leading_zeros());
    let index_of = |word: u64| (word & ((1 << index_bits) - 1)) as usize;
    for ((word, key), index) in words.iter_mut().zip(keys.iter()).zip(0..) {
        *word = (key - range.least) >> dropped_bits << index_bits | index;
    }
    words.sort_unstable();
    for alike in words.chunk_by_mut(|one, next| one >> index_bits == next >> index_bits) {
        alike.sort_unstable_by_key(|&word| {
            let index = index_of(word);
            (keys[index], tie_key(index), index)
        });
    }
    for (&word, place) in words.iter().zip(0..) {
        keys[index_of(word)] = place;
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn ranks(values: &Tile<'_>, then: Option<&Tile<'_>>) -> Vec<u64> {
        let mut places = vec![0; values.columns()];
        rank(Level::detect(), values, then, &mut places);
        places
    }

    fn by_definition<T: Ord>(keys: impl Iterator<Item = T>) -> Vec<u64> {
        let pairs = keys.zip(0..).collect_vec();
        pairs.iter().map(|own| pairs.iter().filter(|&other| other < own).count() as u64).collect()
    }

    #[test]
    fn integers_have_their_places_however_far_apart() {
        let mut random = fastrand::Rng::with_seed(1);
        for (len, reach) in [(1, 0), (50, 3), (50, 49), (50, 52), (64, 1 << 40), (65, i64::MAX)] {
            // Neighbors differ only in the bits that a word has no room for.
            let mut pair = || [0, 1].map(|_| random.i64(-reach..=reach));
            let pairs = (0..len).map(|_| pair()).collect_vec();
            let values = pairs.iter().flat_map(|&[it, _]| [it | 1, it & !1]).collect_vec();
            let then = pairs.concat();
            let tile = Tile::of_row(&values);
            assert_eq!(ranks(&tile, None), by_definition(values.iter()));
            let found = ranks(&tile, Some(&Tile::of_row(&then)));
            assert_eq!(found, by_definition(values.iter().zip(&then)));
        }
        for (len, span) in [(2, 2), (9, 9), (64, 128), (50, 199), (50, 220)] {
            let mut different = (-5..span - 5).collect::<Vec<i64>>();
            random.shuffle(&mut different);
            let values = &different[..len];
            assert_eq!(ranks(&Tile::of_row(values), None), by_definition(values.iter()));
        }
        assert_eq!(ranks(&Tile::of_row(&[u64::MAX, 0, 1 << 63]), None), [2, 0, 1]);
        assert_eq!(ranks(&Tile::of_row(&[1i8, -1, 1]), None), [1, 0, 2]);
    }

    #[test]
    fn zeros_are_equal_and_nans_come_last() {
        let values = [-f64::NAN, 0.0, f64::INFINITY, -0.0, f64::NAN, 1f64.next_up(), 1.0, -2.0];
        assert_eq!(ranks(&Tile::of_row(&values), None), [6, 1, 5, 2, 7, 4, 3, 0]);
    }
}
