//! The product of two tiles of any size and dtype. Each sum takes its terms in order, however the tiles are cut.

use alloc::vec::Vec;
use core::ops::Range;

use super::product::{MOST_PRODUCT_TERMS, Part, Product, add_part_of_product};
use crate::{DType, Level, Tile};

/// The rows or columns of the product for which a tile is widened at once.
const WIDENED_LENGTH: usize = 120;
/// The most that a product of tiles allocates.
pub const TILE_PRODUCT_BYTES: usize = 2 * WIDENED_LENGTH * MOST_PRODUCT_TERMS * size_of::<f64>();

/// Adds `left` times `right` to `sums`, whose rows are as long as those of `right`.
pub fn add_tile_product(level: Level, left: &Tile<'_>, right: &Tile<'_>, sums: &mut [f64]) {
    Factors { level, left: *left, right: *right, is_left_transposed: false }.add(Part::Whole, sums);
}

/// The same for the transpose of `left`, so that the rows of both are the terms.
pub(crate) fn add_transposed_product(
    level: Level,
    left: &Tile<'_>,
    right: &Tile<'_>,
    part: Part,
    sums: &mut [f64],
) {
    Factors { level, left: *left, right: *right, is_left_transposed: true }.add(part, sums);
}

struct Factors<'t> {
    level: Level,
    left: Tile<'t>,
    right: Tile<'t>,
    is_left_transposed: bool,
}

/// Values as f64, in rows that start `stride` apart.
struct Floats<'f> {
    values: &'f [f64],
    stride: usize,
}

impl Factors<'_> {
    fn add(&self, part: Part, sums: &mut [f64]) {
        let Self { level, left, right, is_left_transposed } = *self;
        let height = if is_left_transposed { left.columns() } else { left.rows() };
        let width = right.columns();
        let mut widened_left = Vec::new();
        let mut widened_right = Vec::new();
        for terms in pieces(right.rows(), MOST_PRODUCT_TERMS) {
            for columns in pieces(width, length_at_once(&right)) {
                let right = right.part(terms.clone(), columns.clone());
                let right = floats(level, &right, &mut widened_right);
                for rows in pieces(height, length_at_once(&left)) {
                    let left = match is_left_transposed {
                        true => left.part(terms.clone(), rows.clone()),
                        false => left.part(rows.clone(), terms.clone()),
                    };
                    let Floats { values, stride } = floats(level, &left, &mut widened_left);
                    let product = Product {
                        rows: rows.len(),
                        terms: terms.len(),
                        columns: columns.len(),
                        scale: 1.0,
                        left: values,
                        left_strides: if is_left_transposed { [1, stride] } else { [stride, 1] },
                        right: right.values,
                        right_stride: right.stride,
                    };
                    let part = if rows.start == columns.start { part } else { Part::Whole };
                    let sums = &mut sums[rows.start * width + columns.start..];
                    add_part_of_product(level, &product, part, sums, width);
                }
            }
        }
    }
}

fn pieces(length: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(step).map(move |start| start..length.min(start.saturating_add(step)))
}

fn in_place<'t>(tile: &Tile<'t>) -> Option<Floats<'t>> {
    if tile.dtype() != DType::F64 {
        return None;
    }
    Some(Floats { stride: tile.stride()? / size_of::<f64>(), values: tile.row_onward(0) })
}

fn length_at_once(tile: &Tile<'_>) -> usize {
    if in_place(tile).is_some() { usize::MAX } else { WIDENED_LENGTH }
}

fn floats<'f>(level: Level, tile: &Tile<'f>, widened: &'f mut Vec<f64>) -> Floats<'f> {
    in_place(tile).unwrap_or_else(|| {
        // The first piece is the largest, so this allocates once.
        widened.resize(tile.rows() * tile.columns(), 0.0);
        tile.widen(level, widened);
        Floats { values: widened, stride: tile.columns() }
    })
}
