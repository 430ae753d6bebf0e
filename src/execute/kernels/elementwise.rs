//! One element-wise operation on a whole tile or vector, of floats or of integers.
//!
//! An operand has the rows of the result or one, and its columns or one.

use aggplan_aggregators::{
    Buffer, Level, Tile, Unrepresentable, dispatch, internal::round_integers,
};
use aggplan_planner::{
    Binary, Op, Unary,
    geometry::{TILE_VALUES, WIDENED_OPERANDS},
};
use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::{integers, loops};
use crate::{DType, execute::ranges::TileShape};

/// Computes values of `dtype`, which is f64 or i64, into `out`. `scratch` has a buffer for each operand.
pub(in crate::execute) fn compute(
    level: Level,
    op: &Op,
    dtype: DType,
    operands: &[Tile<'_>],
    shape: TileShape,
    scratch: &mut [Buffer],
    out: &mut Buffer,
) -> Result<(), Unrepresentable> {
    let TileShape { rows, columns } = shape;
    let out = out.reuse(shape.values() * size_of::<f64>());
    if !dtype.is_float() {
        if let (&Op::Binary(op), [x, y], DType::I64) = (op, operands, dtype)
            && integers::binary(level, op, [x, y], columns, bytemuck::cast_slice_mut(out))
        {
            return Ok(());
        }
        let at = |row, column| exactly(op, |operand| integer(&operands[operand], row, column));
        let results = (0..rows).flat_map(|row| (0..columns).map(move |column| at(row, column)));
        return round_integers(results, dtype, out);
    }
    let out: &mut [f64] = bytemuck::cast_slice_mut(out);
    // A vector can be longer than a tile, and scratch space is not.
    let most_rows = (TILE_VALUES / columns).clamp(1, rows);
    let most_columns = columns.min(TILE_VALUES);
    for row in (0..rows).step_by(most_rows) {
        for column in (0..columns).step_by(most_columns) {
            let height = most_rows.min(rows - row);
            let width = most_columns.min(columns - column);
            let mut parts = [operands[0]; WIDENED_OPERANDS];
            for (part, tile) in parts.iter_mut().zip(operands) {
                let own_rows = if tile.rows() == 1 { 0..1 } else { row..row + height };
                let own_columns = if tile.columns() == 1 { 0..1 } else { column..column + width };
                *part = tile.part(own_rows, own_columns);
            }
            let out = &mut out[row * columns + column..][..height * width];
            compute_floats(level, op, &parts[..operands.len()], width, scratch, out);
        }
    }
    Ok(())
}

fn integer(tile: &Tile<'_>, row: usize, column: usize) -> i128 {
    let row = row.min(tile.rows() - 1);
    let column = column.min(tile.columns() - 1);
    // A float among integers is a whole constant.
    tile.integer(row, column).unwrap_or_else(|| tile.float(row, column) as i128)
}

#[inline(always)]
fn exactly(op: &Op, operand: impl Fn(usize) -> i128) -> i128 {
    let result = match op {
        Op::Unary(op) => op.apply_exactly(operand(0)),
        Op::Binary(op) => op.apply_exactly(operand(0), operand(1)),
        Op::Where => Some(operand(if operand(0) != 0 { 1 } else { 2 })),
        Op::ShiftScale => Some((operand(0) - operand(1)).saturating_mul(operand(2))),
        _ => Some(operand(0)),
    };
    result.expect("only operators that keep integers whole have an integer dtype")
}

fn compute_floats<'t>(
    level: Level,
    op: &Op,
    operands: &[Tile<'t>],
    columns: usize,
    scratch: &'t mut [Buffer],
    out: &mut [f64],
) {
    let rows = out.len() / columns;
    let mut scratch = scratch.iter_mut();
    let mut next = || scratch.next().expect("a buffer for each operand");
    match (op, operands) {
        (&Op::Unary(op), [x]) => {
            let x = x.widened(level, next());
            let x = x.reshaped(1, out.len()).unwrap_or(x);
            dispatch!(level, simd => unary(simd, op, &x, out));
        }
        (&Op::Binary(op), [x, y]) => {
            let mut x = x.widened(level, next());
            let mut y = y.widened(level, next());
            let mut columns = columns;
            // As one long row, narrow tiles use whole vectors too.
            if let Some(flat_x) = as_one_row(x, out.len())
                && let Some(flat_y) = as_one_row(y, out.len())
            {
                x = flat_x;
                y = flat_y;
                columns = out.len();
            }
            dispatch!(level, simd => binary(simd, op, &x, &y, columns, out));
        }
        (Op::ShiftScale, [x, shift, scale]) => {
            let scale = scale.widened(level, next());
            if !x.dtype().is_float() && !shift.dtype().is_float() {
                for (at, out) in out.iter_mut().enumerate() {
                    let row = at / columns;
                    let column = at % columns;
                    let difference = integer(x, row, column) - integer(shift, row, column);
                    *out = difference as f64 * row_of(&scale, row)[0];
                }
                return;
            }
            let shift = shift.widened(level, next()).row(0);
            if x.dtype() == DType::F32 {
                return dispatch!(level, simd => shift_scale::<_, f32>(simd, x, shift, &scale, out));
            }
            let x = x.widened(level, next());
            dispatch!(level, simd => shift_scale::<_, f64>(simd, &x, shift, &scale, out));
        }
        (Op::Where, [condition, yes, no]) => {
            let mut each = |tile: &Tile<'t>| match tile.reshaped(1, out.len()) {
                _ if tile.rows() * tile.columns() == 1 => tile.widened(level, next()).row(0),
                Some(flat) => flat.widened(level, next()).row(0),
                None => {
                    let values = next().reuse_as(out.len());
                    spread(level, tile, rows, values);
                    &*values
                }
            };
            let yes = each(yes);
            let no = each(no);
            if condition.dtype() == DType::I64
                && let Some(flat) = condition.reshaped(1, out.len())
            {
                return dispatch!(level, simd => select::<_, i64>(simd, flat.row(0), yes, no, out));
            }
            let condition = each(condition);
            dispatch!(level, simd => select(simd, condition, yes, no, out));
        }
        _ => spread(level, &operands[0], rows, out),
    }
}

/// An operand as one number, or as one row of all `len` values.
fn as_one_row(tile: Tile<'_>, len: usize) -> Option<Tile<'_>> {
    if tile.rows() * tile.columns() == 1 { Some(tile) } else { tile.reshaped(1, len) }
}

fn spread(level: Level, tile: &Tile<'_>, rows: usize, out: &mut [f64]) {
    let columns = out.len() / rows;
    if (tile.rows(), tile.columns()) == (rows, columns) {
        return tile.widen(level, out);
    }
    for (row, out) in out.chunks_exact_mut(columns).enumerate() {
        let row = row.min(tile.rows() - 1);
        match tile.columns() {
            1 => out.fill(tile.float(row, 0)),
            _ => tile.part(row..row + 1, 0..columns).widen(level, out),
        }
    }
}

#[inline(always)]
fn row_of<'t>(tile: &Tile<'t>, row: usize) -> &'t [f64] {
    tile.row(row.min(tile.rows() - 1))
}

#[simd]
fn unary<S: Simd>(_: S, op: Unary, x: &Tile<'_>, out: &mut [f64]) {
    let rows = out.chunks_exact_mut(x.columns()).enumerate();
    loops::unary(op, rows.map(|(row, out)| (x.row(row), out)));
}

#[simd]
fn binary<S: Simd>(_: S, op: Binary, x: &Tile<'_>, y: &Tile<'_>, columns: usize, out: &mut [f64]) {
    let rows = out.chunks_exact_mut(columns).enumerate();
    loops::binary(op, rows.map(|(row, out)| (row_of(x, row), row_of(y, row), out)));
}

#[simd]
fn shift_scale<S: Simd, T: bytemuck::Pod + Into<f64>>(
    _: S,
    x: &Tile<'_>,
    shift: &[f64],
    scale: &Tile<'_>,
    out: &mut [f64],
) {
    for (row, out) in out.chunks_exact_mut(shift.len()).enumerate() {
        let scale = row_of(scale, row)[0];
        for ((out, &x), &shift) in out.iter_mut().zip(x.row::<T>(row)).zip(shift) {
            *out = (x.into() - shift) * scale;
        }
    }
}

#[simd]
fn select<S: Simd, C: loops::Condition>(
    _: S,
    conditions: &[C],
    yes: &[f64],
    no: &[f64],
    out: &mut [f64],
) {
    loops::select(conditions, yes, no, out);
}
