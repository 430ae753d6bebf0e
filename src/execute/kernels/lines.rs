//! Functions of one line of a tensor. A result depends on the line alone, and not on where it lies.

use aggplan_planner::{Binary, LineFunction};

const LANES: usize = 8;
/// An item has a place in these low bits, and above them the leading bits of its value's key.
const PLACE_BITS: u32 = 40;
const LEADING_BYTES: usize = 3;

/// Replaces each value of a line. For ranks, `room` has two words for each.
pub(in crate::execute) fn replace(function: LineFunction, line: &mut [f64], room: &mut [u64]) {
    let result = match function {
        LineFunction::Sum => fold(line, 0.0, |sum, value| sum + value),
        LineFunction::Max => {
            fold(line, f64::NEG_INFINITY, |most, value| Binary::Maximum.apply(most, value))
        }
        LineFunction::Rank => return replace_with_ranks(line, room),
    };
    line.fill(result);
}

/// Lanes let the processor take several values at once.
#[inline(always)]
fn fold(line: &[f64], start: f64, step: impl Fn(f64, f64) -> f64) -> f64 {
    let mut lanes = [start; LANES];
    let (whole, rest) = line.as_chunks::<LANES>();
    for values in whole {
        lanes = std::array::from_fn(|lane| step(lanes[lane], values[lane]));
    }
    lanes.iter().chain(rest).copied().fold(start, step)
}

/// A radix sort by the leading bits does most of the work. Only values that share those are compared.
fn replace_with_ranks(line: &mut [f64], room: &mut [u64]) {
    let (keys_and_items, sorted) = room[..2 * line.len()].split_at_mut(line.len());
    let mut least = u64::MAX;
    let mut most = 0;
    for (slot, &value) in keys_and_items.iter_mut().zip(&*line) {
        *slot = key(value);
        least = least.min(*slot);
        most = most.max(*slot);
    }
    let span_bits = u64::BITS - most.wrapping_sub(least).leading_zeros();
    let shift = span_bits.saturating_sub(u64::BITS - PLACE_BITS);
    for (slot, place) in keys_and_items.iter_mut().zip(0..) {
        *slot = (*slot - least) >> shift << PLACE_BITS | place;
    }
    sort_by_leading_bytes(keys_and_items, sorted);

    let place = |item: u64| (item & ((1 << PLACE_BITS) - 1)) as usize;
    let is_in_order = |pair: &[u64]| line[place(pair[0])] <= line[place(pair[1])];
    let mut start = 0;
    while let Some(offset) = sorted[start..].windows(2).position(|pair| !is_in_order(pair)) {
        let leading = sorted[start + offset + 1] >> PLACE_BITS;
        let first = sorted.partition_point(|item| item >> PLACE_BITS < leading);
        let end = sorted.partition_point(|item| item >> PLACE_BITS <= leading);
        sorted[first..end].sort_unstable_by_key(|&item| (key(line[place(item)]), item));
        start = end - 1;
    }
    for (rank, &item) in sorted.iter().enumerate() {
        line[place(item)] = rank as f64;
    }
}

/// It is stable, and overwrites `items`.
fn sort_by_leading_bytes<'i>(mut items: &'i mut [u64], mut sorted: &'i mut [u64]) {
    let digit = |item: u64, byte: usize| usize::from((item >> PLACE_BITS >> (8 * byte)) as u8);
    let mut counts = [[0; 256]; LEADING_BYTES];
    for &item in &*items {
        for (byte, counts) in counts.iter_mut().enumerate() {
            counts[digit(item, byte)] += 1;
        }
    }
    // An odd number of rounds leaves the result in `sorted`.
    for (byte, next) in counts.iter_mut().enumerate() {
        let mut start = 0;
        for count in next.iter_mut() {
            start += std::mem::replace(count, start);
        }
        for &item in &*items {
            let slot = &mut next[digit(item, byte)];
            sorted[*slot] = item;
            *slot += 1;
        }
        std::mem::swap(&mut items, &mut sorted);
    }
}

/// A key in the order of the values, which both zeros share. A NaN comes last.
fn key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if value.is_nan() { u64::MAX } else { bits ^ ((bits as i64 >> 63) as u64 | 1 << 63) }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn ranks_are_those_of_a_stable_sort() {
        let odd = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0, 1.0 + 1e-15, -1e300];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let spread = [1.0, 1e-9, 1e-14][seed as usize % 3];
            let mut value = |_| match random.u8(..20) {
                0 if seed % 2 == 0 => odd[random.usize(..odd.len())],
                _ => 0.3 - spread * random.f64(),
            };
            let mut line = (0..seed * 3).map(&mut value).collect_vec();
            let order = (0..line.len()).sorted_by_key(|&place| key(line[place])).collect_vec();
            replace(LineFunction::Rank, &mut line, &mut vec![0; 2 * order.len()]);
            assert!(order.iter().enumerate().all(|(rank, &place)| line[place] == rank as f64));
        }
    }
}
