//! Reads and checks the weights of rows.

use super::errors::no_contributions;
use crate::{DType, Error, ErrorKind, Result, Tile, error::require};

/// The value in each row of a tile of one column, which is mostly a plain slice of f64.
pub(super) fn column<'t>(tile: &Tile<'t>) -> impl Fn(usize) -> f64 + use<'t> {
    let tile = *tile;
    let values: &[f64] = match tile.reshaped(1, tile.rows()) {
        Some(flat) if flat.dtype() == DType::F64 => flat.row(0),
        _ => &[],
    };
    move |row| values.get(row).copied().unwrap_or_else(|| tile.float(row, 0))
}

pub(super) fn validate_weights(weights: &Tile<'_>) -> Result<()> {
    for weight in (0..weights.rows()).map(column(weights)) {
        require!(
            weight.is_finite() && weight >= 0.0,
            "weights must be finite and not negative, but one is {weight}"
        );
    }
    Ok(())
}

pub(super) fn no_weight() -> Error {
    let message = alloc::format!("{}, or their weights are all zero", no_contributions());
    Error::new(ErrorKind::FailedPrecondition, message)
}

/// Refuses a sum of weights by which nothing can be divided, or whose products left the range of f64.
#[inline]
pub(super) fn check_total(total: f64) -> Result<()> {
    if total == 0.0 {
        return Err(no_weight());
    }
    require!(
        (1e-250..1e250).contains(&total),
        "the weights add up to {total:e}; scale them to a sum between 1e-250 and 1e250"
    );
    Ok(())
}
