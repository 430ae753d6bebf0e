//! The arithmetic of an aggregate of floats, which its plain and its grouped accumulator share.

/// How a result follows from the weighted sum of its rows, so that rows which are all at hand need no state.
#[derive(Clone, Copy)]
pub(super) enum AtOnce {
    Sum,
    Mean,
    /// A mean that is held to the range of its rows, if that is at most this share of its lower end.
    ClampedMean {
        narrow: f64,
    },
}

/// An aggregate of floats with `K` running values for each column. `total` is the sum of the
/// weights so far, which without weights is the number of rows.
pub(super) trait ColumnRule<const K: usize>: Send + 'static {
    const START: [f64; K];
    /// The result of no rows, if there is one.
    const OF_NOTHING: Option<f64> = None;

    /// Whether the first cell is a weighted sum, to which a 0 adds nothing. Any others are the
    /// least and the greatest value, which sparse rows keep only while all of them are the same.
    /// Any other rule takes no weights, and gets the zeros of sparse rows [together](Self::with_zeros).
    const IS_SUM: bool = false;

    /// How its result follows from a weighted sum, if it does.
    const AT_ONCE: Option<AtOnce> = None;

    const READS_VALUES: bool = true;

    /// What [`Step::step`](crate::kernels::Step::step) does in one lane.
    fn step_one(cells: [f64; K], value: f64, factor: f64) -> [f64; K];

    /// The number that the step is given for a row, which `total` includes.
    fn factor(weight: f64, _total: f64) -> f64 {
        weight
    }

    /// Combines two states, neither of them empty.
    fn merge(cells: [f64; K], total: f64, later: [f64; K], later_total: f64) -> [f64; K];

    /// The cells of a column that has taken in `folded` of `total` rows, after the others, which hold 0.
    #[inline(always)]
    fn with_zeros(cells: [f64; K], folded: f64, total: f64) -> [f64; K] {
        let zeros = Self::step_one(Self::START, 0.0, Self::factor(1.0, 1.0));
        if folded == total {
            cells
        } else if folded == 0.0 {
            zeros
        } else {
            Self::merge(cells, folded, zeros, total - folded)
        }
    }

    fn finish(cells: [f64; K], total: f64) -> f64;

    /// Whether these cells may come from a NaN or an infinity.
    fn is_suspect(_cells: [f64; K], result: f64) -> bool {
        !result.is_finite()
    }
}
