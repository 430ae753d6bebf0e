//! Gives a sum or a mean of rows that are all at hand, with the bits of its accumulator and without its state.

use super::{
    rule::{AtOnce, ColumnRule},
    weights::check_total,
};
use crate::{
    Level, ROWS_AT_ONCE, Result, Tile,
    kernels::{LANES, Lanes, Nearness, Step, Term, divide_sums, fold_columns, sum_terms},
};

/// The sums of so many columns stay in the first cache while all the rows go by.
const SUMMED_COLUMNS: usize = 2048;
/// One result that needs the accumulator's own steps has so many folded again.
const CHECKED_COLUMNS: usize = 512;

/// The rows of a tile that count.
pub(super) struct Rows<'r> {
    level: Level,
    tile: Tile<'r>,
    /// The weight or the factor of each row.
    number_of: &'r dyn Fn(usize) -> f64,
    /// Whether those are factors, so that every row weighs 1.
    is_scaled: bool,
}

impl<'r> Rows<'r> {
    pub fn weighted(level: Level, tile: Tile<'r>, weight_of: &'r dyn Fn(usize) -> f64) -> Self {
        Self { level, tile, number_of: weight_of, is_scaled: false }
    }

    pub fn scaled(level: Level, tile: Tile<'r>, factor_of: &'r dyn Fn(usize) -> f64) -> Self {
        Self { level, tile, number_of: factor_of, is_scaled: true }
    }

    /// The number of a row, unless the row is left out.
    fn factor(&self, row: usize) -> Option<f64> {
        Some((self.number_of)(row)).filter(|&number| self.is_scaled || number != 0.0)
    }

    /// Gives the bits that the accumulator of `R` would, if it took its steps by `P`. Returns whether one is suspect.
    pub fn fold<R: ColumnRule<K>, P: Step<K>, const K: usize>(
        &self,
        at_once: AtOnce,
        results: &mut [f64],
    ) -> Result<bool> {
        // Clearing the longer list would take a few rows much of their time.
        if self.tile.rows() <= 8 {
            self.fold_listed::<R, P, K, 8>(at_once, results)
        } else {
            self.fold_listed::<R, P, K, ROWS_AT_ONCE>(at_once, results)
        }
    }

    fn fold_listed<R: ColumnRule<K>, P: Step<K>, const K: usize, const ROOM: usize>(
        &self,
        at_once: AtOnce,
        results: &mut [f64],
    ) -> Result<bool> {
        let mut terms = [Term { row: 0, factor: 0.0 }; ROOM];
        let mut len = 0;
        let mut total = 0.0;
        for row in 0..self.tile.rows() {
            if let Some(factor) = self.factor(row) {
                terms[len] = Term { row, factor };
                len += 1;
                total += if self.is_scaled { 1.0 } else { factor };
            }
        }
        if len == 0
            && let Some(value) = R::OF_NOTHING
        {
            results.fill(value);
            return Ok(false);
        }
        check_total(total)?;
        let mut is_suspect = false;
        for (index, sums) in results.chunks_mut(SUMMED_COLUMNS).enumerate() {
            let start = index * SUMMED_COLUMNS;
            sum_terms(self.level, &self.columns(start, sums.len()), &terms[..len], sums);
            for (index, sums) in sums.chunks_mut(CHECKED_COLUMNS).enumerate() {
                let tile = self.columns(start + index * CHECKED_COLUMNS, sums.len());
                let is_in_doubt = self.finish(at_once, &tile, terms[0], total, sums);
                if is_in_doubt || !Tile::of_row(sums).is_finite(self.level) {
                    is_suspect |= self.fold_by_steps::<R, P, K>(&tile, total, sums);
                }
            }
        }
        Ok(is_suspect)
    }

    fn columns(&self, start: usize, len: usize) -> Tile<'r> {
        self.tile.part(0..self.tile.rows(), start..start + len)
    }

    /// Turns sums into results. Returns whether the accumulator might give others.
    fn finish(
        &self,
        at_once: AtOnce,
        tile: &Tile<'_>,
        first: Term,
        total: f64,
        sums: &mut [f64],
    ) -> bool {
        let nearness = match at_once {
            AtOnce::Sum => return false,
            AtOnce::Mean => None,
            // A mean lies outside a narrow range only if it is very near the first value. Products may underflow.
            AtOnce::ClampedMean { narrow } => {
                Some(Nearness { share: 4.0 * narrow, least: 1e-300 / total.min(1.0) })
            }
        };
        let first = Term { factor: if self.is_scaled { first.factor } else { 1.0 }, ..first };
        divide_sums(self.level, tile, first, nearness, total, sums)
    }

    #[inline(never)]
    fn fold_by_steps<R: ColumnRule<K>, P: Step<K>, const K: usize>(
        &self,
        tile: &Tile<'_>,
        total: f64,
        results: &mut [f64],
    ) -> bool {
        let mut state = [R::START.map(|start| Lanes([start; LANES])); CHECKED_COLUMNS / LANES];
        let state = &mut state[..results.len().div_ceil(LANES)];
        fold_columns::<P, K>(self.level, tile, state, |row| self.factor(row));
        let mut is_suspect = false;
        for (results, cells) in results.chunks_mut(LANES).zip(state) {
            for (lane, result) in results.iter_mut().enumerate() {
                let cells = core::array::from_fn(|k| cells[k].0[lane]);
                *result = R::finish(cells, total);
                is_suspect |= R::is_suspect(cells, *result);
            }
        }
        is_suspect
    }
}
