//! The product of two small matrices, added to a third.

use fearless_simd::{f64x4, prelude::*};
use fearless_simd_macros::simd;

use crate::{Level, dispatch};

const LANES: usize = 4;
/// The rows and columns of the sums that stay in registers. With AVX2 they take 12 of the 16.
const ROWS: usize = 4;
const VECTORS: usize = 3;
const COLUMNS: usize = LANES * VECTORS;

/// The most terms of a sum that one call of [`add_product`] takes.
pub const MOST_PRODUCT_TERMS: usize = 64;

/// The operands of [`add_product`].
#[derive(Debug, Clone, Copy)]
pub struct Product<'p> {
    /// The rows of the left matrix, and of the sums.
    pub rows: usize,
    /// The columns of the left matrix, and the rows of the right one.
    pub terms: usize,
    /// The columns of the right matrix, and of the sums.
    pub columns: usize,
    /// A factor for all of it.
    pub scale: f64,
    /// The left matrix.
    pub left: &'p [f64],
    /// The values that a step down and a step to the right pass in the left matrix.
    pub left_strides: [usize; 2],
    /// The right matrix, row by row.
    pub right: &'p [f64],
    /// The values from one of its rows to the next.
    pub right_stride: usize,
}

/// Adds a product to `sums`, whose rows are `stride` apart. Each sum takes its terms in order, so no way
/// of cutting a product into calls changes a bit.
pub fn add_product(level: Level, product: &Product<'_>, sums: &mut [f64], stride: usize) {
    add_part_of_product(level, product, Part::Whole, sums, stride)
}

/// The sums of a product that must be right.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Whole,
    /// Those on and above the diagonal.
    Upper,
}

pub(super) fn add_part_of_product(
    level: Level,
    product: &Product<'_>,
    part: Part,
    sums: &mut [f64],
    stride: usize,
) {
    assert!(product.terms <= MOST_PRODUCT_TERMS);
    dispatch!(level, simd => add_all(simd, product, part, sums, stride))
}

#[simd]
fn add_all<S: Simd>(simd: S, product: &Product<'_>, part: Part, sums: &mut [f64], stride: usize) {
    let whole_columns = product.columns - product.columns % LANES;
    let last_columns = product.columns - whole_columns;
    let mut last_of_right = [0.0; MOST_PRODUCT_TERMS * LANES];
    if last_columns > 0 {
        for term in 0..product.terms {
            let values = &product.right[term * product.right_stride + whole_columns..];
            last_of_right[term * LANES..][..last_columns].copy_from_slice(&values[..last_columns]);
        }
    }
    let mut left = [[0.0; ROWS]; MOST_PRODUCT_TERMS];
    for first_row in (0..product.rows).step_by(ROWS) {
        let rows = ROWS.min(product.rows - first_row);
        let [down, across] = product.left_strides;
        for (term, values) in left.iter_mut().enumerate().take(product.terms) {
            if down == 1 && rows == ROWS {
                let adjacent = &product.left[first_row + term * across..][..ROWS];
                (f64x4::from_slice(simd, adjacent) * product.scale).store_slice(values);
                continue;
            }
            for (row, value) in values.iter_mut().enumerate().take(rows) {
                *value = product.scale * product.left[(first_row + row) * down + term * across];
            }
        }
        let left = &left[..product.terms];
        let sums = &mut sums[first_row * stride..];
        let right_stride = product.right_stride;
        let mut column = if part == Part::Upper { first_row } else { 0 };
        while column < whole_columns {
            let right = &product.right[column..];
            let sums = &mut sums[column..];
            match (whole_columns - column) / LANES {
                1 => add_rows::<S, 1>(simd, rows, left, right, right_stride, sums, stride),
                2 => add_rows::<S, 2>(simd, rows, left, right, right_stride, sums, stride),
                _ => add_rows::<S, VECTORS>(simd, rows, left, right, right_stride, sums, stride),
            }
            column += COLUMNS;
        }
        if last_columns > 0 {
            let mut last = [0.0; ROWS * LANES];
            for row in 0..rows {
                let own = &sums[row * stride + whole_columns..][..last_columns];
                last[row * LANES..][..last_columns].copy_from_slice(own);
            }
            add_rows::<S, 1>(simd, rows, left, &last_of_right, LANES, &mut last, LANES);
            for row in 0..rows {
                let own = &mut sums[row * stride + whole_columns..][..last_columns];
                own.copy_from_slice(&last[row * LANES..][..last_columns]);
            }
        }
    }
}

/// Adds to `WIDTH` vectors of sums in each of up to [`ROWS`] rows.
#[inline(always)]
fn add_rows<S: Simd, const WIDTH: usize>(
    simd: S,
    rows: usize,
    left: &[[f64; ROWS]],
    right: &[f64],
    right_stride: usize,
    sums: &mut [f64],
    stride: usize,
) {
    if rows == ROWS {
        return add_tile::<S, ROWS, WIDTH>(simd, 0, left, right, right_stride, sums, stride);
    }
    for row in 0..rows {
        add_tile::<S, 1, WIDTH>(simd, row, left, right, right_stride, sums, stride);
    }
}

#[inline(always)]
fn add_tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    first_row: usize,
    left: &[[f64; ROWS]],
    right: &[f64],
    right_stride: usize,
    sums: &mut [f64],
    stride: usize,
) {
    let mut cells = [[f64x4::splat(simd, 0.0); WIDTH]; HEIGHT];
    for (row, cells) in cells.iter_mut().enumerate() {
        *cells = load(simd, &sums[(first_row + row) * stride..]);
    }
    for (term, factors) in left.iter().enumerate() {
        let values = load::<S, WIDTH>(simd, &right[term * right_stride..]);
        for (row, cells) in cells.iter_mut().enumerate() {
            let factor = f64x4::splat(simd, factors[first_row + row]);
            for (cell, values) in cells.iter_mut().zip(values) {
                *cell = values.mul_add(factor, *cell);
            }
        }
    }
    for (row, cells) in cells.iter().enumerate() {
        let sums = &mut sums[(first_row + row) * stride..][..4 * WIDTH];
        for (at, cell) in cells.iter().enumerate() {
            cell.store_slice(&mut sums[LANES * at..][..4]);
        }
    }
}

#[inline(always)]
fn load<S: Simd, const WIDTH: usize>(simd: S, values: &[f64]) -> [f64x4<S>; WIDTH] {
    let values = &values[..4 * WIDTH];
    let mut vectors = [f64x4::splat(simd, 0.0); WIDTH];
    for (at, vector) in vectors.iter_mut().enumerate() {
        *vector = f64x4::from_slice(simd, &values[LANES * at..][..4]);
    }
    vectors
}
