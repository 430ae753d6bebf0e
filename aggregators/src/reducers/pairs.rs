//! The sum of the products, or of the squared differences, of each row with each of its partners.
//!
//! A leaf is added from left to right. Squared differences are accurate however far from 0 the rows are.

use alloc::{boxed::Box, vec::Vec};
use core::convert::Infallible;

use crate::{
    Buffer, Level, Result, ResultKind, SparseTile, Tile, Unrounded,
    error::invalid,
    kernels::{PANEL, add_pairs, add_panels, keeps_digits},
    partners::{PanelColumn, Partners},
    reducer::{
        ColumnRun, LEAF_COLUMNS, Partner, Reducer, ReducerDescription, ReducerSpec, SparsePartner,
        Terms,
    },
    tree::Tree,
};

struct Pairs {
    level: Level,
    is_distance: bool,
    /// Whether the partners are the rows themselves, so that half of the pairs need no work.
    is_symmetric: bool,
    partners: usize,
    /// The sums of one row, which are padded to whole panels.
    stride: usize,
    columns: usize,
    /// The sums of the open leaf. In the end, those of the whole run.
    open: Buffer,
    closed: Tree<f64>,
}

pub(super) fn create_dot(level: Level, spec: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Pairs::new(level, spec))
}

pub(super) fn create_squared_distance(level: Level, spec: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Pairs { is_distance: true, ..Pairs::new(level, spec) })
}

fn add(left: f64, right: f64) -> Result<f64, Infallible> {
    Ok(left + right)
}

impl Pairs {
    fn new(level: Level, spec: &ReducerSpec) -> Self {
        Self {
            level,
            is_distance: false,
            is_symmetric: spec.is_symmetric,
            partners: spec.partners,
            stride: spec.partners.next_multiple_of(PANEL),
            columns: 0,
            open: Buffer::default(),
            closed: Tree::default(),
        }
    }

    /// Adds the terms of a tile to the sums of its rows.
    fn add_tile(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let Self { level, is_distance, stride, .. } = *self;
        let Terms { row, values, partner: Partner::Rows(partners, first_column), .. } = *terms
        else {
            unreachable!("a reduction of pairs has partners")
        };
        let all: &mut [f64] = bytemuck::cast_slice_mut(&mut self.open);
        let sums = &mut all[row * stride..][..values.rows() * stride];
        if terms.column.is_multiple_of(LEAF_COLUMNS) {
            sums.fill(0.0);
        }
        let panels = partners.panels().map(|panel| &panel[first_column..][..values.columns()]);
        if self.is_symmetric && row.is_multiple_of(PANEL) && values.rows().is_multiple_of(PANEL) {
            // The rows are among the partners, where they are f64 and side by side already.
            let owns = panels.clone().enumerate().skip(row / PANEL);
            for ((last, own), sums) in owns.zip(sums.chunks_mut(PANEL * stride)) {
                for (index, panel) in panels.clone().take(last + 1).enumerate() {
                    add_panels(level, is_distance, own, panel, &mut sums[index * PANEL..], stride);
                }
            }
            return;
        }
        let values = values.widened(level, scratch);
        let needed = if self.is_symmetric { row + values.rows() } else { self.partners };
        for (index, panel) in panels.take(needed.div_ceil(PANEL)).enumerate() {
            add_pairs(level, is_distance, &values, panel, &mut sums[index * PANEL..], stride);
        }
    }

    /// The results of one sparse row with the partners of one panel. Distances come from the
    /// partners' norms, unless that would cancel most of their digits.
    fn of_sparse_row(
        &self,
        rows: &SparseTile<'_>,
        row: usize,
        panel: &[PanelColumn],
        squares: Option<&PanelColumn>,
    ) -> PanelColumn {
        let (columns, values) = rows.row(row);
        let mut sums = [0.0; PANEL];
        for (&column, &value) in columns.iter().zip(values) {
            for (sum, partner) in sums.iter_mut().zip(panel[column as usize]) {
                *sum += value * if self.is_distance { value - 2.0 * partner } else { partner };
            }
        }
        for (lane, &square) in squares.into_iter().flatten().enumerate() {
            sums[lane] += square;
            if !keeps_digits(sums[lane], square) {
                let differences = rows.differences(row, panel.iter().map(|column| column[lane]));
                sums[lane] = differences.map(|difference| difference * difference).sum();
            }
        }
        sums
    }

    fn of_sparse_rows(&self, rows: &SparseTile<'_>, partners: &Partners, results: &mut Vec<f64>) {
        for row in 0..rows.rows() {
            for (index, panel) in partners.panels().enumerate() {
                let squares = self.is_distance.then(|| &partners.squares()[index]);
                let sums = self.of_sparse_row(rows, row, panel, squares);
                results.extend_from_slice(&sums[..PANEL.min(self.partners - index * PANEL)]);
            }
        }
    }
}

impl Reducer for Pairs {
    fn describe(&self) -> ReducerDescription {
        let computed = if self.is_symmetric { (self.stride + PANEL) / 2 } else { self.stride };
        let sums_bytes = 8 * self.stride as u64;
        ReducerDescription {
            mergeable: true,
            columns_at_once: u64::MAX,
            bytes_at_once: 0.0,
            result: ResultKind::Fraction,
            notices_non_finite: true,
            takes_sparse: true,
            lanes: 1,
            operations: 0.5 * computed as f64,
            // To load and store each sum, and in the end to clear, collect and deliver it.
            starting_operations: 2.0 * self.partners as f64,
            ending_operations: 4.0 * self.partners as f64,
            row_bytes: sums_bytes,
            folded_bytes: sums_bytes,
            partial_bytes: sums_bytes,
            partner_bytes: sums_bytes,
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        self.columns = run.columns as usize;
        self.open.reuse_as::<f64>(run.rows * self.stride);
        if self.columns > LEAF_COLUMNS {
            self.closed.begin(run.rows * self.stride, self.columns.div_ceil(LEAF_COLUMNS) as u64);
        }
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        self.add_tile(terms, scratch);
        let end = terms.column + terms.values.columns();
        let ends_leaf = end.is_multiple_of(LEAF_COLUMNS) || end == self.columns;
        if self.columns > LEAF_COLUMNS && ends_leaf {
            let first = terms.row * self.stride;
            let all: &mut [f64] = bytemuck::cast_slice_mut(&mut self.open);
            let sums = &mut all[first..][..terms.values.rows() * self.stride];
            let leaf = (terms.column / LEAF_COLUMNS) as u64;
            let Ok(()) = self.closed.push_lanes(leaf, first, sums, add);
        }
    }

    fn end(&mut self) {
        let sums: &mut [f64] = bytemuck::cast_slice_mut(&mut self.open);
        if self.columns == 0 {
            sums.fill(0.0);
        } else if self.columns > LEAF_COLUMNS {
            let Ok(()) = self.closed.take_lanes(sums, add);
        }
        if self.is_symmetric {
            for row in 0..self.partners {
                for partner in row + 1..self.partners {
                    sums[row * self.stride + partner] = sums[partner * self.stride + row];
                }
            }
        }
    }

    fn partials(&self) -> &[u8] {
        &self.open
    }

    fn merge(&self, earlier: &mut [u8], later: &[u8]) {
        let earlier: &mut [f64] = bytemuck::cast_slice_mut(earlier);
        let later: &[f64] = bytemuck::cast_slice(later);
        for (left, right) in earlier.iter_mut().zip(later) {
            *left += right;
        }
    }

    fn finish(&self, partials: &[u8], results: &mut Unrounded) {
        let sums: &[f64] = bytemuck::cast_slice(partials);
        let earlier = results.floats.len();
        results.reserve(earlier + sums.len() / self.stride * self.partners, false);
        if self.stride == self.partners {
            results.floats.extend_from_slice(sums);
        } else {
            for row in sums.chunks(self.stride) {
                results.floats.extend_from_slice(&row[..self.partners]);
            }
        }
        results.suspect |= !Tile::of_row(&results.floats[earlier..]).is_finite(self.level);
    }

    fn reduce_sparse(
        &self,
        rows: &SparseTile<'_>,
        partner: SparsePartner<'_>,
        results: &mut Vec<f64>,
    ) -> Result<()> {
        let SparsePartner::Rows(partners) = partner else {
            return Err(invalid!("a reduction of pairs needs partners"));
        };
        if self.is_distance {
            partners.square();
        }
        self.of_sparse_rows(rows, partners, results);
        Ok(())
    }
}
