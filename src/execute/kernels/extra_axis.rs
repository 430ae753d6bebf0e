//! Work along an axis of groups or peers, which a block always has whole.

use aggplan_aggregators::{Level, Tile, Unrepresentable, dispatch, internal::round_integers};
use aggplan_planner::{Binary, Fold};
use fearless_simd::{f64x8, prelude::*, u64x8};
use fearless_simd_macros::simd;

use crate::{DType, execute::ranges::TileShape};

const ROWS_AT_ONCE: usize = 8;

/// The rows from `first_row` on of a gathered value, which is f64 or i64 already. Of pairs it has the
/// first row's peers side by side.
pub(super) fn scatter(gathered: &Tile<'_>, first_row: u64, shape: TileShape, out: &mut [u64]) {
    let peers = gathered.columns() / shape.columns;
    for (out, row) in out.chunks_mut(shape.columns).zip(first_row as usize..) {
        let values = gathered.row::<u64>(0)[row..].iter().step_by(peers);
        for (out, &value) in out.iter_mut().zip(values) {
            *out = value;
        }
    }
}

/// Reduces the axis to values of `dtype`. Beside columns it runs down the tile, and otherwise along its rows.
pub(super) fn fold(
    level: Level,
    op: Fold,
    dtype: DType,
    values: &Tile<'_>,
    runs_down: bool,
    out: &mut [u64],
) -> Result<(), Unrepresentable> {
    let length = if runs_down { values.rows() } else { values.columns() };
    let cells =
        |line: usize| (0..length).map(move |at| if runs_down { (at, line) } else { (line, at) });
    if !values.dtype().is_float() && op != Fold::Norm {
        let results = (0..out.len()).map(|line| {
            let integers = cells(line).filter_map(|(row, column)| values.integer(row, column));
            match op {
                Fold::Min => integers.min().unwrap_or(0),
                Fold::Max => integers.max().unwrap_or(0),
                Fold::ArgMin => integers.zip(0..).min().map_or(0, |(_, index)| index),
                _ => integers.sum(),
            }
        });
        return round_integers(results, dtype, bytemuck::cast_slice_mut(out));
    }
    let mut done = 0;
    if matches!(op, Fold::ArgMin | Fold::Sum) && values.dtype() == DType::F64 && !runs_down {
        done = out.len() / ROWS_AT_ONCE * ROWS_AT_ONCE;
        let (out, _) = out.as_chunks_mut();
        match op {
            Fold::Sum => sums(values, out),
            _ => dispatch!(level, simd => first_least(simd, values, out)),
        }
    }
    for (line, out) in out.iter_mut().enumerate().skip(done) {
        *out = match values.dtype() {
            DType::F64 if !runs_down => of_floats(op, values.row::<f64>(line).iter().copied()),
            _ => of_floats(op, cells(line).map(|(row, column)| values.float(row, column))),
        };
    }
    Ok(())
}

/// Adds several rows at once, each from left to right, since within one every addition waits for the last.
fn sums(values: &Tile<'_>, out: &mut [[u64; ROWS_AT_ONCE]]) {
    let width = values.columns();
    for (index, out) in out.iter_mut().enumerate() {
        let rows: [&[f64]; ROWS_AT_ONCE] =
            std::array::from_fn(|lane| &values.row(index * ROWS_AT_ONCE + lane)[..width]);
        let mut sums = [-0.0; ROWS_AT_ONCE];
        for column in 0..width {
            for (sum, row) in sums.iter_mut().zip(&rows) {
                *sum += row[column];
            }
        }
        *out = sums.map(f64::to_bits);
    }
}

/// Of a row in each lane, since within one every comparison waits for the last.
#[simd]
fn first_least<S: Simd>(simd: S, values: &Tile<'_>, out: &mut [[u64; ROWS_AT_ONCE]]) {
    for (index, out) in out.iter_mut().enumerate() {
        let mut rows = [&[][..]; ROWS_AT_ONCE];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = &values.row::<f64>(index * ROWS_AT_ONCE + lane)[..values.columns()];
        }
        let mut least = f64x8::splat(simd, f64::INFINITY);
        let mut first = u64x8::splat(simd, 0);
        for column in 0..values.columns() {
            let mut next = [0.0; ROWS_AT_ONCE];
            for (next, row) in next.iter_mut().zip(&rows) {
                *next = row[column];
            }
            let next = f64x8::from_slice(simd, &next);
            let is_better = !(next.simd_ge(least) | least.is_nan());
            least = is_better.select(next, least);
            first = is_better.select(u64x8::splat(simd, column as u64), first);
        }
        first.store_slice(out);
    }
}

/// The bits of the result. As within a row, the first NaN is the least and the greatest value.
#[inline(always)]
fn of_floats(op: Fold, values: impl Iterator<Item = f64> + Clone) -> u64 {
    let result = match op {
        Fold::Sum => values.sum(),
        Fold::Min => values.fold(f64::INFINITY, |least, value| Binary::Minimum.apply(least, value)),
        Fold::Max => {
            values.fold(f64::NEG_INFINITY, |most, value| Binary::Maximum.apply(most, value))
        }
        Fold::Norm => match values.clone().map(|value| value * value).sum::<f64>().sqrt() {
            f64::INFINITY => values.fold(0.0, f64::hypot),
            norm => norm,
        },
        Fold::ArgMin => {
            let mut least = f64::INFINITY;
            let mut first = 0;
            for (value, index) in values.zip(0..) {
                let stays = value >= least || least.is_nan();
                least = std::hint::select_unpredictable(stays, least, value);
                first = std::hint::select_unpredictable(stays, first, index);
            }
            return first;
        }
    };
    result.to_bits()
}
