//! The product of two matrices.

use aggplan_aggregators::{
    Level, Tile,
    internal::{MOST_PRODUCT_TERMS, TILE_PRODUCT_BYTES, add_tile_product},
};
use aggplan_planner::geometry::{PRODUCT_BYTES, PRODUCT_TERMS};

const _: () = assert!(PRODUCT_BYTES == TILE_PRODUCT_BYTES && PRODUCT_TERMS == MOST_PRODUCT_TERMS);

/// A scalar comes without its shape, which follows from the sizes of all three.
pub(super) fn multiply(level: Level, left: &Tile<'_>, right: &Tile<'_>, out: &mut [f64]) {
    let size = |tile: &Tile<'_>| tile.rows() * tile.columns();
    let terms = (size(left) as u128 * size(right) as u128 / out.len() as u128).isqrt() as usize;
    let left = left.reshaped(size(left) / terms, terms).unwrap_or(*left);
    let right = right.reshaped(terms, size(right) / terms).unwrap_or(*right);
    out.fill(0.0);
    add_tile_product(level, &left, &right, out);
}
