//! Values that follow from where they are: `index`, `random`, and those that have one for each tensor.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Kind, Node, Op};

use super::round::Spot;
use crate::layout::Layout;

/// The last step of SplitMix64, which turns a counter into bits that pass as random.
#[inline(always)]
fn mix(state: u64, more: u64) -> u64 {
    let mut bits = state.wrapping_add(more.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn draw(key: u64, first: u64, out: &mut [f64]) {
    for (index, out) in (first..).zip(out) {
        *out = ((mix(key, index) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    }
}

/// A draw depends on the seed, the round, the row, the tensor's name and the index within it.
pub(super) fn compute(
    node: &Node,
    layout: &Layout,
    (spot, (rows, columns)): (Spot, (usize, usize)),
    operands: &[Tile<'_>],
    out: &mut Buffer,
) {
    if node.op == Op::Index {
        let first = if node.kind == Kind::PerColumn {
            layout.bands[spot.band].start + spot.column
        } else {
            spot.row
        };
        return out
            .reuse_as(rows * columns)
            .iter_mut()
            .zip(first..)
            .for_each(|(out, index)| *out = index);
    }
    let pieces = || layout.pieces(spot.band, spot.column..spot.column + columns as u64);
    if matches!(node.op, Op::PerTensor(_) | Op::Expand) {
        let out = out.reuse_as::<f64>(rows * columns);
        for piece in pieces() {
            for (row, out) in out.chunks_mut(columns).enumerate() {
                let value = if let Op::PerTensor(all) = &node.op {
                    all[piece.segment].get()
                } else {
                    operands[0].row(row)[piece.segment]
                };
                out[piece.column..][..piece.len].fill(value);
            }
        }
        return;
    }
    // Adding 0 makes -0 the same seed as 0.
    let numbers = operands.iter().map(|number| (number.float(0, 0) + 0.0).to_bits());
    let key = numbers.fold(node.kind as u64, mix);
    let out = out.reuse_as::<f64>(rows * columns);
    if !node.kind.has_columns() {
        return out
            .chunks_mut(columns)
            .zip(spot.row..)
            .for_each(|(out, row)| draw(mix(key, row), 0, out));
    }
    for piece in pieces() {
        let key = layout.segments[piece.segment].name.bytes().map(u64::from).fold(key, mix);
        for (out, row) in out.chunks_mut(columns).zip(spot.row..) {
            draw(mix(!key, row), piece.start, &mut out[piece.column..][..piece.len]);
        }
    }
}
