//! Reductions within a row, in an order that depends on the columns alone.
//!
//! A row is cut into leaves of 4,096 columns. A leaf is summed in sixteen lanes, and leaves are
//! combined pairwise, like the digits of a binary counter. So any aligned run of 2^k leaves can be
//! reduced by itself, and the runs combined pairwise, with the same bits.

use alloc::vec::Vec;

use crate::{
    Buffer, Level, Tile, Unrounded,
    kernels::{LANES, Lanes, RowKernel, reduce_rows, row_ends},
};

/// A sum of squares past this is redone on smaller values, before it can overflow.
const SQUARES_LIMIT: f64 = 1e300;
/// 2^-600. Scaling by a power of two does not round.
const SHRINK: f64 = f64::from_bits((1023 - 600) << 52);
const ROWS_AT_ONCE: usize = 8;
const EMPTY: Lanes = Lanes([-0.0; LANES]);

/// What to compute of each row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowReduction {
    /// The sum.
    Sum,
    /// The Euclidean norm.
    Norm,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
    /// The index of the first least value.
    ArgMin,
}

/// The values to reduce. A partner has one row or as many as the values.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum RowTerms<'a> {
    /// The values of a tile.
    Values(Tile<'a>),
    /// Floats times their partners for [`RowReduction::Sum`], or minus them for
    /// [`RowReduction::Norm`], without storing the terms.
    Paired(Tile<'a>, Tile<'a>),
}

/// The reduction of some columns of one row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RowPartial {
    float: f64,
    column: u64,
    /// Present as long as every column was an integer.
    integer: Option<i128>,
}

impl RowReduction {
    /// Combines the reductions of two runs of columns.
    #[inline]
    pub fn combine(self, left: RowPartial, right: RowPartial) -> RowPartial {
        let integers = left.integer.zip(right.integer);
        let is_right_better = match (self, integers) {
            (Self::Sum, _) => {
                let integer = integers.map(|(left, right)| left + right);
                return RowPartial { float: left.float + right.float, column: 0, integer };
            }
            (Self::Norm, _) => {
                // `hypot` would let an infinity hide a NaN.
                let sum = left.float + right.float;
                let float = if sum.is_nan() { sum } else { libm::hypot(left.float, right.float) };
                return RowPartial { float, ..RowPartial::default() };
            }
            (Self::Max, Some((left, right))) => right > left,
            (_, Some((left, right))) => right < left,
            _ if left.float.is_nan() || right.float.is_nan() => !left.float.is_nan(),
            (Self::Max, None) => right.float > left.float,
            (_, None) => right.float < left.float,
        };
        let better = if is_right_better { right } else { left };
        RowPartial { integer: integers.and(better.integer), ..better }
    }

    /// The reduction of no columns: 0, or NaN for an extreme.
    pub fn of_nothing(self) -> RowPartial {
        let float = if matches!(self, Self::Sum | Self::Norm) { 0.0 } else { f64::NAN };
        RowPartial { float, ..RowPartial::default() }
    }

    /// Replaces `result` with the values of whole rows.
    pub fn finish(self, partials: &[RowPartial], result: &mut Unrounded) {
        result.clear();
        let is_exact = partials.first().is_some_and(|partial| partial.integer.is_some());
        result.reserve(partials.len(), is_exact || self == Self::ArgMin);
        result.suspect |= partials.iter().fold(false, |any, it| any | !it.float.is_finite());
        if self == Self::ArgMin {
            partials.iter().for_each(|partial| result.push_integer(partial.column.into()));
        } else if is_exact {
            partials.iter().filter_map(|it| it.integer).for_each(|it| result.push_integer(it));
        } else {
            result.floats.extend(partials.iter().map(|partial| partial.float));
        }
    }
}

/// Reduces one run of columns of some rows, fed a tile at a time.
#[derive(Debug)]
pub struct RowReducer {
    level: Level,
    reduction: RowReduction,
    first_column: u64,
    columns: usize,
    rows: usize,
    /// The open leaf of each row: its lanes and whether they are shrunk, or else its partial.
    lanes: Vec<Lanes>,
    is_shrunk: Vec<bool>,
    open: Vec<RowPartial>,
    /// For each digit of the count of finished leaves, a partial for each row.
    digits: Vec<RowPartial>,
}

impl RowReducer {
    /// The columns of a leaf.
    pub const LEAF_COLUMNS: usize = 4096;
    /// A tile must start at a multiple of this many columns.
    pub const LANES: usize = LANES;

    /// Makes a reducer. Call [`begin`](Self::begin) before feeding it.
    pub fn new(level: Level, reduction: RowReduction) -> Self {
        let (lanes, is_shrunk, open, digits) = Default::default();
        let (first_column, columns, rows) = Default::default();
        Self { level, reduction, first_column, columns, rows, lanes, is_shrunk, open, digits }
    }

    /// Starts on a run of `columns` columns, the first of which has the index `first_column`.
    pub fn begin(&mut self, rows: usize, first_column: u64, columns: usize) {
        fn resize<T: Clone>(values: &mut Vec<T>, len: usize, filler: T) {
            if len > values.len() {
                *values = Vec::new();
                *values = alloc::vec![filler; len];
            }
        }
        (self.rows, self.first_column, self.columns) = (rows, first_column, columns);
        let digits = columns.div_ceil(Self::LEAF_COLUMNS).max(1).ilog2() as usize + 1;
        resize(&mut self.lanes, rows, EMPTY);
        resize(&mut self.is_shrunk, rows, false);
        resize(&mut self.open, rows, RowPartial::default());
        resize(&mut self.digits, rows * digits, RowPartial::default());
    }

    /// Takes the terms that start at `row` and `column` of the run. Each row's tiles must come from
    /// left to right, and none may cross a leaf. `scratch` grows to one f64 for each term.
    pub fn feed(&mut self, row: usize, column: usize, terms: RowTerms<'_>, scratch: &mut Buffer) {
        let (RowTerms::Values(tile) | RowTerms::Paired(tile, _)) = terms;
        let (offset, end) = (column % Self::LEAF_COLUMNS, column + tile.columns());
        assert!(offset % LANES == 0 && offset + tile.columns() <= Self::LEAF_COLUMNS);
        let rows = row..row + tile.rows();
        let uses_lanes = match self.reduction {
            RowReduction::Sum => tile.dtype().is_float(),
            reduction => reduction == RowReduction::Norm,
        };
        if uses_lanes {
            if offset == 0 {
                self.lanes[rows.clone()].fill(EMPTY);
                self.is_shrunk[rows.clone()].fill(false);
            }
            match terms {
                RowTerms::Values(_) if tile.dtype().is_float() => self.add(row, tile, None),
                RowTerms::Values(_) => self.add(row, tile.widened(self.level, scratch), None),
                RowTerms::Paired(_, other) => {
                    self.add(row, tile, Some(other.widened(self.level, scratch)))
                }
            }
        } else {
            self.compare_or_add_exactly(row, column, tile);
        }
        if end % Self::LEAF_COLUMNS == 0 || end == self.columns {
            match column / Self::LEAF_COLUMNS {
                0 if uses_lanes => rows.for_each(|row| self.digits[row] = self.total(row)),
                leaf => rows.for_each(|row| {
                    self.push_leaf(
                        row,
                        leaf,
                        if uses_lanes { self.total(row) } else { self.open[row] },
                    )
                }),
            }
        }
    }

    /// The reduction of the whole run for one row, once all its columns have been fed.
    #[inline]
    pub fn partial(&self, row: usize) -> RowPartial {
        match self.columns.div_ceil(Self::LEAF_COLUMNS) {
            1 => self.digits[row],
            leaves => self.partial_of(leaves, row),
        }
    }

    fn partial_of(&self, leaves: usize, row: usize) -> RowPartial {
        let digits = (0..usize::BITS - leaves.leading_zeros()).filter(|d| leaves >> d & 1 == 1);
        let partials = digits.map(|digit| self.digits[digit as usize * self.rows + row]);
        let whole = partials.reduce(|right, left| self.reduction.combine(left, right));
        whole.unwrap_or(self.reduction.of_nothing())
    }

    fn add(&mut self, first_row: usize, tile: Tile<'_>, partner: Option<Tile<'_>>) {
        if self.reduction == RowReduction::Sum {
            let kernel = partner.map_or(RowKernel::Values, |_| RowKernel::Products);
            let lanes = &mut self.lanes[first_row..][..tile.rows()];
            return reduce_rows(self.level, kernel, &tile, &partner.unwrap_or(tile), lanes);
        }
        let kernel = partner.map_or(RowKernel::Squares, |_| RowKernel::SquaredDifferences);
        for start in (0..tile.rows()).step_by(ROWS_AT_ONCE) {
            let rows = start..tile.rows().min(start + ROWS_AT_ONCE);
            let cut = |tile: Tile<'_>| if tile.rows() == 1 { 0..1 } else { rows.clone() };
            let part = tile.part(rows.clone(), 0..tile.columns());
            let partner = partner.map(|other| other.part(cut(other), 0..other.columns()));
            let lanes = &mut self.lanes[first_row + start..][..rows.len()];
            let mut before = [EMPTY; ROWS_AT_ONCE];
            before[..lanes.len()].copy_from_slice(lanes);
            reduce_rows(self.level, kernel, &part, &partner.unwrap_or(part), lanes);
            for (row, lanes) in lanes.iter_mut().enumerate() {
                let is_shrunk = &mut self.is_shrunk[first_row + start + row];
                let is_enormous =
                    lanes.0.iter().fold(false, |any, &sum| any | (sum > SQUARES_LIMIT));
                if *is_shrunk || is_enormous {
                    let factor = if *is_shrunk { 1.0 } else { SHRINK };
                    *lanes = Lanes(before[row].0.map(|sum| sum * factor * factor));
                    *is_shrunk = true;
                    for column in 0..part.columns() {
                        let center =
                            partner.map_or(0.0, |p| p.float(row.min(p.rows() - 1), column));
                        let term = (part.float(row, column) - center) * SHRINK;
                        lanes.0[column % LANES] += term * term;
                    }
                }
            }
        }
    }

    /// A sum of integers or an extreme, for which the order within a leaf does not matter.
    fn compare_or_add_exactly(&mut self, first_row: usize, first_column: usize, tile: Tile<'_>) {
        let starts_leaf = first_column.is_multiple_of(Self::LEAF_COLUMNS);
        for row in 0..tile.rows() {
            let open = Some(self.open[first_row + row]).filter(|_| !starts_leaf);
            self.open[first_row + row] = if self.reduction == RowReduction::Sum {
                let values = (0..tile.columns()).filter_map(|column| tile.integer(row, column));
                let sum = values.chain(open.and_then(|open| open.integer)).sum::<i128>();
                RowPartial { float: sum as f64, column: 0, integer: Some(sum) }
            } else {
                let mut next = self.extreme(&tile, row);
                next.column += self.first_column + first_column as u64;
                open.map_or(next, |open| self.reduction.combine(open, next))
            };
        }
    }

    fn extreme(&self, tile: &Tile<'_>, row: usize) -> RowPartial {
        let at = |tile: &Tile<'_>, row: usize, column: usize| RowPartial {
            float: tile.float(row, column),
            column: column as u64,
            integer: tile.integer(row, column),
        };
        let mut ends = [0; 2];
        let ends = row_ends(self.level, tile, row, &mut ends);
        let extreme = self.reduction.combine(at(&ends, 0, 0), at(&ends, 0, 1));
        // Zeros and NaNs come in several forms, and it is always the first that counts.
        if self.reduction != RowReduction::ArgMin && extreme.float.abs() > 0.0 {
            return extreme;
        }
        let is_equal = |other: &RowPartial| {
            other.integer == extreme.integer
                && (other.float == extreme.float || other.float.is_nan())
        };
        (0..tile.columns()).map(|column| at(tile, row, column)).find(is_equal).unwrap_or(extreme)
    }

    #[inline(always)]
    fn total(&self, row: usize) -> RowPartial {
        let lanes = &self.lanes[row].0;
        let sums: [f64; 8] = core::array::from_fn(|lane| lanes[lane] + lanes[lane + 8]);
        let sums: [f64; 4] = core::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
        let sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
        let float = match self.reduction {
            RowReduction::Norm if self.is_shrunk[row] => libm::sqrt(sum) / SHRINK,
            RowReduction::Norm => libm::sqrt(sum),
            _ => sum,
        };
        RowPartial { float, ..RowPartial::default() }
    }

    #[inline(always)]
    fn push_leaf(&mut self, row: usize, leaf: usize, mut partial: RowPartial) {
        let carries = leaf.trailing_ones() as usize;
        for digit in 0..carries {
            partial = self.reduction.combine(self.digits[digit * self.rows + row], partial);
        }
        self.digits[carries * self.rows + row] = partial;
    }
}
