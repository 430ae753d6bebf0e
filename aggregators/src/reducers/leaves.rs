//! What the reducers that give one number for each row have in common: their partial results, and
//! the order in which the leaves of a run are combined.

use alloc::vec::Vec;
use core::{convert::Infallible, ops::Range};

use bytemuck::{Pod, Zeroable};

use crate::{
    ResultKind, Unrounded,
    kernels::{LANES, Lanes},
    reducer::{ColumnRun, LEAF_COLUMNS, ReducerDescription, Terms},
    tree::Tree,
};

/// Adding to -0 changes nothing, whereas 0 + -0 is 0.
pub(super) const EMPTY_LANES: Lanes = Lanes([-0.0; LANES]);

/// The reduction of some columns of one row.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Partial {
    integer: i128,
    pub float: f64,
    /// Where an extreme is.
    pub column: u64,
}

impl Partial {
    /// An `Option` is no plain data. No sum of fewer than 2^63 integers of 64 bits is this low.
    const NO_INTEGER: i128 = i128::MIN;

    #[inline(always)]
    pub fn new(float: f64, integer: Option<i128>) -> Self {
        Self { integer: integer.unwrap_or(Self::NO_INTEGER), float, column: 0 }
    }

    /// Its exact value, as long as every column was an integer.
    #[inline(always)]
    pub fn integer(&self) -> Option<i128> {
        (self.integer != Self::NO_INTEGER).then_some(self.integer)
    }
}

/// The partial results of the rows of one run.
#[derive(Default)]
pub(super) struct Leaves {
    rows: usize,
    columns: usize,
    /// For each row, that of the leaf which is open. In the end, that of the whole run.
    open: Vec<Partial>,
    closed: Tree<Partial>,
}

impl Leaves {
    /// Describes a reducer that holds `more_bytes` for each row beside its leaves.
    pub fn describe(result: ResultKind, operations: f64, more_bytes: usize) -> ReducerDescription {
        ReducerDescription {
            mergeable: true,
            columns_at_once: u64::MAX,
            bytes_at_once: 0.0,
            result,
            notices_non_finite: false,
            takes_sparse: false,
            lanes: LANES,
            operations,
            starting_operations: 80.0,
            ending_operations: 0.0,
            row_bytes: (size_of::<Partial>() + more_bytes) as u64,
            folded_bytes: size_of::<Lanes>() as u64,
            partial_bytes: size_of::<Partial>() as u64,
            partner_bytes: 0,
        }
    }

    pub fn begin(&mut self, run: &ColumnRun) {
        self.rows = run.rows;
        self.columns = run.columns as usize;
        make_room(&mut self.open, run.rows, Partial::default());
        if self.columns > LEAF_COLUMNS {
            self.closed.begin(run.rows, self.columns.div_ceil(LEAF_COLUMNS) as u64);
        }
    }

    /// The partial results of the open leaf, for the rows of a tile.
    pub fn open(&mut self, terms: &Terms<'_>) -> &mut [Partial] {
        &mut self.open[rows_of(terms)]
    }

    pub fn ends_leaf(&self, terms: &Terms<'_>) -> bool {
        let end = terms.column + terms.values.columns();
        end.is_multiple_of(LEAF_COLUMNS) || end == self.columns
    }

    /// Closes the open leaf of a tile's rows, if that tile was its last.
    pub fn close(&mut self, terms: &Terms<'_>, combine: impl Fn(Partial, Partial) -> Partial) {
        if self.columns > LEAF_COLUMNS && self.ends_leaf(terms) {
            let leaf = (terms.column / LEAF_COLUMNS) as u64;
            let open = &mut self.open[rows_of(terms)];
            let merge = |left, right| Ok::<_, Infallible>(combine(left, right));
            let Ok(()) = self.closed.push_lanes(leaf, terms.row, open, merge);
        }
    }

    /// `of_nothing` is the result of a run without columns.
    pub fn end(&mut self, of_nothing: f64, combine: impl Fn(Partial, Partial) -> Partial) {
        let wholes = &mut self.open[..self.rows];
        if self.columns == 0 {
            wholes.fill(Partial::new(of_nothing, None));
        } else if self.columns > LEAF_COLUMNS {
            let merge = |left, right| Ok::<_, Infallible>(combine(left, right));
            let Ok(()) = self.closed.take_lanes(wholes, merge);
        }
    }

    pub fn partials(&self) -> &[u8] {
        bytemuck::cast_slice(&self.open[..self.rows])
    }
}

pub(super) fn rows_of(terms: &Terms<'_>) -> Range<usize> {
    terms.row..terms.row + terms.values.rows()
}

pub(super) fn starts_leaf(terms: &Terms<'_>) -> bool {
    terms.column.is_multiple_of(LEAF_COLUMNS)
}

/// Makes a vector at least `len` long, and no longer than it must be. What it holds is unspecified.
pub(super) fn make_room<T: Clone>(values: &mut Vec<T>, len: usize, filler: T) {
    if len > values.len() {
        // Freed first, so that the old and the new allocation are never held together.
        *values = Vec::new();
        *values = alloc::vec![filler; len];
    }
}

/// The sum of the lanes, in a fixed order.
#[inline(always)]
pub(super) fn total(Lanes(lanes): &Lanes) -> f64 {
    let sums: [f64; 8] = core::array::from_fn(|lane| lanes[lane] + lanes[lane + 8]);
    let sums: [f64; 4] = core::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (sums[0] + sums[2]) + (sums[1] + sums[3])
}

pub(super) fn merge(
    earlier: &mut [u8],
    later: &[u8],
    combine: impl Fn(Partial, Partial) -> Partial,
) {
    let earlier: &mut [Partial] = bytemuck::cast_slice_mut(earlier);
    for (left, &right) in earlier.iter_mut().zip(bytemuck::cast_slice(later)) {
        *left = combine(*left, right);
    }
}

/// Appends the value of each partial result: its exact one, if it has that.
pub(super) fn finish(partials: &[u8], results: &mut Unrounded) {
    let partials: &[Partial] = bytemuck::cast_slice(partials);
    let is_exact = partials.iter().all(|partial| partial.integer().is_some());
    results.reserve(results.floats.len() + partials.len(), is_exact);
    results.suspect |= has_non_finite(partials);
    results.floats.extend(partials.iter().map(|partial| partial.float));
    if is_exact {
        results.integers.extend(partials.iter().filter_map(Partial::integer));
    }
}

pub(super) fn has_non_finite(partials: &[Partial]) -> bool {
    // Without a branch, the loop is vectorized.
    partials.iter().fold(false, |any, partial| any | !partial.float.is_finite())
}
