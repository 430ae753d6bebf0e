//! Values that follow from where they are: `index`, `random`, and those that have one for each tensor.

use aggplan_aggregators::{Level, Tile, dispatch};
use aggplan_planner::Kind;
use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::loops;
use crate::{
    execute::ranges::{TileOrigin, TileShape},
    layout::{Layout, Piece},
};

fn pieces(layout: &Layout, origin: TileOrigin, shape: TileShape) -> impl Iterator<Item = Piece> {
    layout.pieces(origin.band, origin.column..origin.column + shape.columns as u64)
}

pub(super) fn index(layout: &Layout, kind: Kind, origin: TileOrigin, out: &mut [u64]) {
    let first = match kind {
        Kind::PerColumn => layout.bands[origin.band].start + origin.column,
        _ => origin.row,
    };
    for (out, index) in out.iter_mut().zip(first..) {
        *out = index;
    }
}

/// Gives each column the bits that `number` has for its row of the tile and its tensor.
pub(super) fn by_tensor(
    layout: &Layout,
    origin: TileOrigin,
    shape: TileShape,
    number: impl Fn(usize, usize) -> u64,
    out: &mut [u64],
) {
    for piece in pieces(layout, origin, shape) {
        for (row, out) in out.chunks_mut(shape.columns).enumerate() {
            out[piece.column..][..piece.len].fill(number(row, piece.segment));
        }
    }
}

/// Gives 1 to the columns of each tensor up to the place that `last` has for them, and 0 to the others.
pub(super) fn up_to(
    layout: &Layout,
    origin: TileOrigin,
    shape: TileShape,
    last: &Tile<'_>,
    out: &mut [f64],
) {
    for piece in pieces(layout, origin, shape) {
        for (row, out) in out.chunks_mut(shape.columns).enumerate() {
            let last = last.float(row.min(last.rows() - 1), piece.column.min(last.columns() - 1));
            loops::up_to(piece.start, last, &mut out[piece.column..][..piece.len]);
        }
    }
}

/// A draw depends on the kind, the seed, the round, the row, the tensor's name and the index within it.
pub(super) fn random(
    level: Level,
    layout: &Layout,
    kind: Kind,
    origin: TileOrigin,
    shape: TileShape,
    seed_and_round: &[Tile<'_>],
    out: &mut [f64],
) {
    // Adding 0 makes -0 the same seed as 0.
    let numbers = seed_and_round.iter().map(|number| (number.float(0, 0) + 0.0).to_bits());
    let key = numbers.fold(number_of(kind), mix);
    let draw = |key, first, out: &mut [f64]| dispatch!(level, simd => draw(simd, key, first, out));
    if !kind.has_columns() {
        for (out, row) in out.chunks_mut(shape.columns).zip(origin.row..) {
            draw(mix(key, row), 0, out);
        }
        return;
    }
    for piece in pieces(layout, origin, shape) {
        let key = layout.segments[piece.segment].name.bytes().map(u64::from).fold(key, mix);
        for (out, row) in out.chunks_mut(shape.columns).zip(origin.row..) {
            draw(mix(!key, row), piece.start, &mut out[piece.column..][..piece.len]);
        }
    }
}

/// A seed must give the same draws in every release, whatever becomes of `Kind`.
fn number_of(kind: Kind) -> u64 {
    match (kind.has_rows(), kind.has_columns()) {
        (false, false) => 0,
        (true, false) => 1,
        (false, true) => 2,
        (true, true) => 3,
    }
}

/// The step of SplitMix64's counter.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn counter(state: u64, more: u64) -> u64 {
    state.wrapping_add(more.wrapping_add(1).wrapping_mul(GOLDEN))
}

/// The last step of SplitMix64, which turns a counter into bits that pass as random.
#[inline(always)]
fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn mix(state: u64, more: u64) -> u64 {
    scramble(counter(state, more))
}

/// Each draw is the middle of one of 2^52 equal parts of the range from 0 to 1.
#[simd]
fn draw<S: Simd>(_: S, key: u64, first: u64, out: &mut [f64]) {
    let mut counter = counter(key, first);
    for out in out {
        // Few processors can convert a vector of integers, so the bits become the fraction of a float.
        let from_one = f64::from_bits(1f64.to_bits() | scramble(counter) >> 12);
        *out = from_one - (1.0 - f64::EPSILON / 2.0);
        counter = counter.wrapping_add(GOLDEN);
    }
}
