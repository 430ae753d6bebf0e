//! Every group of a [`ColumnRule`] in one accumulator, one value at a time.

mod steps;

use alloc::{boxed::Box, vec, vec::Vec};
use core::{marker::PhantomData, ops::Range};

use steps::{AllCells, cell, fold_dense, merge_groups, merged, set_cell, split};

use super::{
    rule::ColumnRule,
    weights::{check_total, column, validate_weights},
};
use crate::{
    AnyTile, Buffer, DType, GroupedAccumulator, GroupedRows, Grouping, Level, Result, SparseTile,
    Tile, Unrounded, dispatch,
    error::require,
    kernels::{LANES, Lanes, Step, fold_columns, prefer_large_pages},
};

pub(super) struct Cells<R, const K: usize> {
    level: Level,
    width: usize,
    has_missing: bool,
    /// For each group, `K` rows of running values, and then the total of the weights: one for each
    /// column if values can be missing.
    state: Vec<f64>,
    /// Whether each column has a total of its own. Until a value is missing, the first stands for all.
    has_own_totals: bool,
    /// While the zeros of sparse rows are put off, the rows that each column of each group has taken in.
    /// Otherwise empty.
    folded: Vec<f64>,
    rule: PhantomData<R>,
}

impl<R: ColumnRule<K> + Step<K>, const K: usize> Cells<R, K> {
    pub fn boxed(
        level: Level,
        width: usize,
        Grouping { groups, has_missing }: Grouping,
    ) -> Box<dyn GroupedAccumulator> {
        let stride = Self::stride_of(width, has_missing);
        let mut state = vec![0.0; groups * stride];
        // Groups are visited at random, and small pages would not stay in the TLB.
        prefer_large_pages(&mut state);
        let mut cells = Self {
            level,
            width,
            has_missing,
            state,
            has_own_totals: false,
            folded: Vec::new(),
            rule: PhantomData,
        };
        cells.reset();
        Box::new(cells)
    }

    /// The length of one group's state.
    fn stride_of(width: usize, has_missing: bool) -> usize {
        K * width + if has_missing { width } else { 1 }
    }

    fn stride(&self) -> usize {
        Self::stride_of(self.width, self.has_missing)
    }

    /// How much of a group's state is in use.
    fn used(&self) -> usize {
        Self::stride_of(self.width, self.has_own_totals)
    }

    fn all(&mut self) -> AllCells<'_> {
        AllCells {
            width: self.width,
            stride: self.stride(),
            used: self.used(),
            state: &mut self.state,
        }
    }

    /// Gives each column its own total, if values can be missing.
    fn spread_totals(&mut self) {
        if self.has_own_totals || !self.has_missing {
            return;
        }
        let stride = self.stride();
        for state in self.state.chunks_exact_mut(stride.max(1)) {
            let totals = &mut state[K * self.width..];
            totals.fill(totals[0]);
        }
        self.has_own_totals = true;
    }

    /// Whether these rows have the shapes that it was made for.
    fn takes(&self, rows: &GroupedRows<'_>) -> bool {
        let GroupedRows { values, groups, weights, presence, .. } = *rows;
        let fits = |tile: &Tile<'_>, width| tile.rows() == values.rows() && tile.columns() == width;
        let takes_values = match values {
            AnyTile::Dense(tile) => tile.columns() == self.width,
            AnyTile::Sparse(tile) => tile.width() == self.width && !self.has_missing,
        };
        let takes_presence = match presence {
            Some(presence) => {
                self.has_missing && fits(&presence, self.width) && presence.dtype() == DType::F64
            }
            None => !self.has_missing,
        };
        takes_values
            && takes_presence
            && groups.is_none_or(|groups| groups.len() == values.rows())
            && weights.is_none_or(|weights| fits(&weights, 1))
    }

    /// Whether all columns of the first group have the same total of weights.
    fn has_one_total(&self) -> bool {
        let totals = self.state.get(K * self.width..(K + 1) * self.width);
        totals.is_some_and(|totals| totals.iter().all(|&it| it == totals[0]))
    }

    /// Folds rows of one group in which no value is missing, while all its columns have the same total.
    fn fold_whole(&mut self, tile: &Tile<'_>, weight_of: impl Fn(usize) -> f64) {
        let (rows, totals) = split::<K>(&mut self.state, self.width);
        let mut total = totals[0];
        for start in (0..self.width).step_by(4 * LANES) {
            let len = (self.width - start).min(4 * LANES);
            let mut cells = [[Lanes([0.0; LANES]); K]; 4];
            for k in 0..K {
                for at in 0..len {
                    cells[at / LANES][k].0[at % LANES] = rows[k][start + at];
                }
            }
            total = totals[0];
            fold_columns::<R, K>(
                self.level,
                &tile.part(0..tile.rows(), start..start + len),
                &mut cells[..len.div_ceil(LANES)],
                |row| {
                    let weight = weight_of(row);
                    total += weight;
                    (weight != 0.0).then(|| R::factor(weight, total))
                },
            );
            for k in 0..K {
                for at in 0..len {
                    rows[k][start + at] = cells[at / LANES][k].0[at % LANES];
                }
            }
        }
        totals[..self.width].fill(total);
    }

    /// The running values and the total of one column of a group, with any zeros that were put off.
    #[inline(always)]
    fn with_zeros(&self, group: usize, at: usize) -> ([f64; K], f64) {
        let stride = self.stride();
        let (cells, total) = cell(&self.state[group * stride..][..self.used()], self.width, at);
        match self.folded.get(group * self.width + at) {
            Some(&folded) => (R::with_zeros(cells, folded, total), total),
            None => (cells, total),
        }
    }

    fn fold_zeros(&mut self) {
        let stride = self.stride();
        let width = self.width;
        let folded = core::mem::take(&mut self.folded);
        for (state, folded) in self.state.chunks_mut(stride).zip(folded.chunks(width.max(1))) {
            for (at, &folded) in folded.iter().enumerate() {
                let (cells, total) = cell(state, width, at);
                set_cell(state, width, at, R::with_zeros(cells, folded, total));
            }
        }
    }

    /// Folds the values that sparse rows store, and puts off their zeros.
    fn fold_without_zeros(&mut self, tile: &SparseTile<'_>, groups: Option<&[u32]>) {
        let stride = self.stride();
        let width = self.width;
        if self.folded.is_empty() {
            self.folded.reserve_exact(self.state.len() / stride * width);
            for state in self.state.chunks(stride) {
                self.folded.extend(core::iter::repeat_n(state[K * width], width));
            }
        }
        for row in 0..tile.rows() {
            let group = groups.map_or(0, |groups| groups[row] as usize);
            let Some(state) = self.state.get_mut(group * stride..(group + 1) * stride) else {
                continue;
            };
            state[K * width] += 1.0;
            let folded = &mut self.folded[group * width..][..width];
            let (columns, values) = tile.row(row);
            for (&at, &value) in columns.iter().zip(values) {
                let at = at as usize;
                folded[at] += 1.0;
                let (cells, _) = cell(state, width, at);
                set_cell(state, width, at, R::step_one(cells, value, R::factor(1.0, folded[at])));
            }
        }
    }

    /// Merges a later state in which zeros are put off.
    fn merge_with_zeros(&mut self, later: &Self) {
        let stride = self.stride();
        let width = self.width;
        for (group, state) in self.state.chunks_mut(stride).enumerate() {
            for at in 0..width {
                let both = merged::<R, K>(cell(state, width, at), later.with_zeros(group, at));
                set_cell(state, width, at, both);
            }
            state[K * width] += later.state[group * stride + K * width];
        }
    }

    /// The range of a column cannot be kept without visiting every 0, so it is opened wide.
    fn fold_sparse(
        &mut self,
        tile: &SparseTile<'_>,
        groups: Option<&[u32]>,
        weight_of: impl Fn(usize) -> f64,
    ) {
        let stride = self.stride();
        let width = self.width;
        for row in 0..tile.rows() {
            let group = groups.map_or(0, |groups| groups[row] as usize);
            let weight = weight_of(row);
            let (columns, values) = tile.row(row);
            if weight == 0.0 {
                continue;
            }
            let Some(state) = self.state.get_mut(group * stride..(group + 1) * stride) else {
                continue;
            };
            if state[K * width] == 0.0 {
                let starts = [0.0, f64::NEG_INFINITY, f64::INFINITY];
                for (cells, start) in state.chunks_mut(width).zip(starts).take(K) {
                    cells.fill(start);
                }
            }
            state[K * width] += weight;
            if R::READS_VALUES {
                for (&at, value) in columns.iter().zip(values) {
                    state[at as usize] += value * weight;
                }
            }
        }
    }
}

impl<R: ColumnRule<K> + Step<K>, const K: usize> GroupedAccumulator for Cells<R, K> {
    fn fold(&mut self, rows: &GroupedRows<'_>, scratch: &mut Buffer) -> Result<()> {
        let GroupedRows { values, groups, weights, presence, .. } = *rows;
        require!(self.takes(rows), "the rows are not what the aggregator was made for");
        if let Some(weights) = &weights {
            validate_weights(weights)?;
        }
        let weight = weights.as_ref().map(column);
        let weight_of = |row: usize| weight.as_ref().map_or(1.0, |weight| weight(row));
        let tile = match values {
            AnyTile::Dense(tile) if R::READS_VALUES => tile.widened(self.level, scratch),
            AnyTile::Dense(tile) => stand_in(&tile, scratch)?,
            AnyTile::Sparse(tile) if R::IS_SUM => {
                self.fold_sparse(&tile, groups, weight_of);
                return Ok(());
            }
            AnyTile::Sparse(tile) => {
                self.fold_without_zeros(&tile, groups);
                return Ok(());
            }
        };
        self.fold_zeros();
        // Rows of groups in which nothing is missing yet are folded as if nothing could be.
        let is_plain = |presence: &Tile<'_>| {
            groups.is_some() && !self.has_own_totals && presence.is_finite(self.level)
        };
        let presence = presence.as_ref().filter(|presence| !is_plain(presence));
        if presence.is_some() {
            self.spread_totals();
        }
        let is_whole = groups.is_none()
            && presence
                .is_some_and(|presence| self.has_one_total() && presence.is_finite(self.level));
        if is_whole {
            self.fold_whole(&tile, weight_of);
        } else if weight.is_none() {
            dispatch!(self.level, simd => fold_dense::<_, R, K, _>(simd, self.all(), &tile, presence, groups, &|_| 1.0));
        } else {
            dispatch!(self.level, simd => fold_dense::<_, R, K, _>(simd, self.all(), &tile, presence, groups, &weight_of));
        }
        Ok(())
    }

    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        let stride = self.stride();
        let width = self.width;
        require!(
            later.stride() == stride && later.state.len() == self.state.len(),
            "the aggregators differ in size"
        );
        self.fold_zeros();
        if later.has_own_totals {
            self.spread_totals();
        }
        let used = [self.used(), later.used()];
        // Constants for the commonest shape let the compiler drop the loops over the columns.
        match width {
            _ if !later.folded.is_empty() => self.merge_with_zeros(later),
            1 => merge_groups::<R, K>(&mut self.state, &later.state, 1, K + 1, [K + 1; 2]),
            _ => merge_groups::<R, K>(&mut self.state, &later.state, width, stride, used),
        }
        Ok(())
    }

    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()> {
        output.reserve(output.floats.len() + groups.len() * self.width, false);
        for group in groups.start..groups.end.min(self.state.len() / self.stride()) {
            for (cells, total) in (0..self.width).map(|at| self.with_zeros(group, at)) {
                if total == 0.0 {
                    output.floats.push(R::OF_NOTHING.unwrap_or(f64::NAN));
                    continue;
                }
                check_total(total)?;
                let result = R::finish(cells, total);
                output.suspect |= R::is_suspect(cells, result);
                output.floats.push(result);
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        let stride = self.stride();
        let width = self.width;
        self.folded.clear();
        self.has_own_totals = false;
        let Some(first) = self.state.get_mut(..stride) else { return };
        let (rows, totals) = split::<K>(first, width);
        for (row, start) in rows.into_iter().zip(R::START) {
            row.fill(start);
        }
        totals.fill(0.0);
        // The other groups are copies of the first, in runs that double.
        let mut done = stride;
        while done < self.state.len() {
            let more = done.min(self.state.len() - done);
            self.state.copy_within(..more, done);
            done += more;
        }
    }

    fn floats(&mut self) -> Option<&mut [f64]> {
        self.fold_zeros();
        self.spread_totals();
        Some(&mut self.state)
    }
}

/// Stands for a tile whose values do not matter.
fn stand_in<'s>(tile: &Tile<'_>, scratch: &'s mut Buffer) -> Result<Tile<'s>> {
    Tile::strided(
        DType::F64,
        scratch.reuse(8 * tile.rows() * tile.columns()),
        tile.rows(),
        tile.columns(),
        tile.columns(),
    )
}
