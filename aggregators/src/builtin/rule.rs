//! The arithmetic of an aggregate of floats, which its plain and its grouped accumulator share.

use fearless_simd::{f64x8, prelude::*};

/// An aggregate of floats with `K` running values for each column. `total` is the sum of the
/// weights so far, which without weights is the number of rows.
pub(super) trait ColumnRule<const K: usize>: Send + 'static {
    const START: [f64; K];
    /// The result of no rows, if there is one.
    const OF_NOTHING: Option<f64> = None;

    /// Whether the first cell is a weighted sum, to which a 0 adds nothing. Any others are the
    /// least and the greatest value, which sparse rows keep only while all of them are the same.
    const TAKES_SPARSE: bool = false;

    /// Whether a few rows get a kernel of their own, which keeps the cells in registers. It takes a result
    /// that is not finite as suspect, and no other.
    const FOLDS_AT_ONCE: bool = false;

    const READS_VALUES: bool = true;

    /// What [`Step::step`](crate::kernels::Step::step) does in one lane.
    fn step_one(cells: [f64; K], value: f64, factor: f64) -> [f64; K];

    /// The number that the step is given for a row, which `total` includes.
    fn factor(weight: f64, _total: f64) -> f64 {
        weight
    }

    /// Combines two states, neither of them empty.
    fn merge(cells: [f64; K], total: f64, later: [f64; K], later_total: f64) -> [f64; K];

    fn finish(cells: [f64; K], total: f64) -> f64;

    /// The same for a vector of columns.
    #[inline(always)]
    fn finish_lanes<S: Simd>(cells: [f64x8<S>; K], total: f64) -> f64x8<S> {
        let of_lane = |lane: usize| Self::finish(core::array::from_fn(|k| cells[k][lane]), total);
        f64x8::from_slice(cells[0].simd, &core::array::from_fn::<_, 8, _>(of_lane))
    }

    /// The same if only the first row has taken a whole step, and the others settled ones. There is
    /// none if whole steps might have given another result.
    #[inline(always)]
    fn finish_settled<S: Simd>(cells: [f64x8<S>; K], total: f64) -> Option<f64x8<S>> {
        Some(Self::finish_lanes(cells, total))
    }

    /// Whether these cells may come from a NaN or an infinity.
    fn is_suspect(_cells: [f64; K], result: f64) -> bool {
        !result.is_finite()
    }
}
