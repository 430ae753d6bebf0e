//! Work along an axis of groups or peers, which a block always has whole.

use std::cmp::Ordering;

use aggplan_aggregators::{Buffer, Tile, Unrepresentable, round_integers};
use aggplan_planner::{Binary, Node, Op, WithinRow};

use super::round::Spot;
use crate::DType;

/// Computes `rows` by `columns` values of `dtype`, which is f64 or i64, into `out`.
pub(super) fn compute(
    node: &Node,
    dtype: DType,
    (spot, (rows, columns)): (Spot, (usize, usize)),
    operands: &[Tile<'_>],
    out: &mut Buffer,
) -> Result<(), Unrepresentable> {
    let (values, out) = (&operands[0], out.reuse_as::<u64>(rows * columns));
    match node.op {
        Op::AlongExtra(op) => return reduce(op, dtype, values, node.kind.has_columns(), out),
        Op::Rank => rank(values, operands.get(1), out),
        _ => {
            // A gathered value is f64 or i64 already. Of pairs it has the first row's peers side by side.
            let (gathered, peers) = (values.row::<u64>(0), values.columns() / columns);
            for (out, row) in out.chunks_mut(columns).zip(spot.row as usize..) {
                out.iter_mut()
                    .zip(gathered[row..].iter().step_by(peers))
                    .for_each(|(out, &value)| *out = value);
            }
        }
    }
    Ok(())
}

/// Beside columns the axis runs down the tile, and otherwise along its rows.
fn reduce(
    op: WithinRow,
    dtype: DType,
    values: &Tile<'_>,
    is_down: bool,
    out: &mut [u64],
) -> Result<(), Unrepresentable> {
    let length = if is_down { values.rows() } else { values.columns() };
    let cells =
        |line: usize| (0..length).map(move |at| if is_down { (at, line) } else { (line, at) });
    if !values.dtype().is_float() && op != WithinRow::Norm {
        let results = (0..out.len()).map(|line| {
            let integers = cells(line).filter_map(|(row, column)| values.integer(row, column));
            match op {
                WithinRow::Min => integers.min().unwrap_or(0),
                WithinRow::Max => integers.max().unwrap_or(0),
                WithinRow::ArgMin => integers.zip(0..).min().map_or(0, |(_, index)| index),
                _ => integers.sum(),
            }
        });
        return round_integers(results, dtype, bytemuck::cast_slice_mut(out));
    }
    for (line, out) in out.iter_mut().enumerate() {
        *out = match values.dtype() {
            DType::F64 if !is_down => of_floats(op, values.row::<f64>(line).iter().copied()),
            _ => of_floats(op, cells(line).map(|(row, column)| values.float(row, column))),
        };
    }
    Ok(())
}

/// The bits of the result. As within a row, the first NaN is the least and the greatest value.
#[inline(always)]
fn of_floats(op: WithinRow, values: impl Iterator<Item = f64> + Clone) -> u64 {
    let result = match op {
        WithinRow::Sum => values.sum(),
        WithinRow::Min => {
            values.fold(f64::INFINITY, |least, value| Binary::Minimum.apply(least, value))
        }
        WithinRow::Max => {
            values.fold(f64::NEG_INFINITY, |most, value| Binary::Maximum.apply(most, value))
        }
        WithinRow::Norm => match values.clone().map(|value| value * value).sum::<f64>().sqrt() {
            f64::INFINITY => values.fold(0.0, f64::hypot),
            norm => norm,
        },
        WithinRow::ArgMin => {
            let (mut least, mut first, mut has_nan) = (f64::INFINITY, 0, false);
            for (index, value) in values.clone().enumerate() {
                first = std::hint::select_unpredictable(value < least, index, first);
                least = std::hint::select_unpredictable(value < least, value, least);
                has_nan |= value.is_nan();
            }
            return has_nan.then(|| values.clone().position(f64::is_nan)).flatten().unwrap_or(first)
                as u64;
        }
    };
    result.to_bits()
}

/// NaNs come last.
fn rank(values: &Tile<'_>, then: Option<&Tile<'_>>, out: &mut [u64]) {
    let mut order = Vec::with_capacity(values.columns());
    for (row, out) in out.chunks_mut(values.columns()).enumerate() {
        let compare = |tile: &Tile<'_>, one: usize, other: usize| match tile.integer(row, one) {
            integer @ Some(_) => integer.cmp(&tile.integer(row, other)),
            None => {
                let (one, other) = (tile.float(row, one), tile.float(row, other));
                one.partial_cmp(&other).unwrap_or(one.is_nan().cmp(&other.is_nan()))
            }
        };
        order.clear();
        order.extend(0..values.columns());
        order.sort_unstable_by(|&one, &other| {
            let tie = || {
                then.map_or(Ordering::Equal, |then| compare(then, one, other)).then(one.cmp(&other))
            };
            compare(values, one, other).then_with(tie)
        });
        order.iter().zip(0..).for_each(|(&index, rank)| out[index] = rank);
    }
}
