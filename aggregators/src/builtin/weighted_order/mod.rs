//! The median and quantiles of rows that have weights. A row of weight 0 has no effect.
//!
//! Sorted, the values of a column lie along a line, where each is as long as its weight. A result is made of
//! the values in a `window` of that line. Weights are added as whole `units`, so no order of rows changes a bit.
//!
//! `sorting` finds the windows of short columns, and `rounds` those of long ones, by `narrowing` ranges of `keys`.
//! `kept` holds the rows, and gives them to one of the two.

mod kept;
mod keys;
mod narrowing;
mod rounds;
mod sorting;
mod units;
mod window;

use alloc::{boxed::Box, format};

use self::{kept::KeptRows, rounds::Rounds, window::Goal};
use super::{
    errors::no_contributions,
    order::{Order, OrderSpec},
    statistic::Statistic,
};
use crate::{
    Accumulator, DType, Description, Intrinsic, Level, Result, Size, Unrounded, dtype::by_dtype,
    kernels::Network,
};

/// An intrinsic of a weighted median or quantile that was found well formed.
#[derive(Clone)]
pub(super) struct WeightedOrder {
    dtype: DType,
    width: usize,
    goal: Goal,
}

impl WeightedOrder {
    pub fn new(order: &Order, intrinsic: &Intrinsic) -> Result<Self> {
        let OrderSpec { dtype, width, statistics } = order.check(intrinsic)?;
        if let Order::Median = order {
            return Ok(Self { dtype, width, goal: Goal::Median });
        }
        let quantiles = statistics.iter().filter_map(|statistic| match statistic {
            Statistic::Quantile(q) => Some(q),
            _ => None,
        });
        Ok(Self { dtype, width, goal: Goal::Quantiles(quantiles.collect()) })
    }

    pub fn describe(&self, uri: &str, rows: u64) -> Result<Description> {
        if rows == 0 {
            return Err(no_contributions());
        }
        let is_short = rows <= Network::MAX_ROWS as u64;
        let scratch_bytes;
        let operations;
        if is_short {
            scratch_bytes = sorting::scratch_bytes(rows as usize);
            operations = sorting::operations(&self.goal, rows as usize);
        } else {
            scratch_bytes = Rounds::bytes_at_once(&self.goal);
            operations = Rounds::operations(&self.goal) * f64::from(Rounds::expected(self));
        }
        let weights = rows.saturating_mul(size_of::<f64>() as u64);
        let fixed = size_of::<KeptRows<u8>>() + self.goal.heap_bytes();
        let column = rows.saturating_mul(self.dtype.size() as u64);
        let state = Size::new(weights.saturating_add(fixed as u64), column);
        Ok(Description {
            mergeable: false,
            // For a tile that is read in place, the empty accumulator is scratch too.
            scratch_bytes: (scratch_bytes + self.goal.scratch_bytes() + fixed) as u64,
            reads_tiles_in_place: true,
            notices_non_finite: true,
            in_rounds: (!is_short).then(|| format!("{uri}_in_rounds")),
            ..Description::new(state, operations)
        })
    }

    pub fn describe_in_rounds(&self, rows: u64) -> Result<Description> {
        if rows == 0 {
            return Err(no_contributions());
        }
        let fixed = size_of::<Rounds>() + self.goal.heap_bytes();
        let state = Size::new(fixed as u64, Rounds::column_bytes(&self.goal) as u64);
        Ok(Description {
            mergeable: false,
            scratch_bytes: self.goal.scratch_bytes() as u64,
            notices_non_finite: true,
            rounds: Rounds::expected(self),
            ..Description::new(state, Rounds::operations(&self.goal))
        })
    }

    pub fn create(self, level: Level) -> Box<dyn Accumulator> {
        by_dtype!(self.dtype, T,
            float => Box::new(KeptRows::<T>::new(level, self)),
            integer => Box::new(KeptRows::<T>::new(level, self)))
    }

    pub fn create_in_rounds(self, level: Level) -> Box<dyn Accumulator> {
        Box::new(Rounds::new(level, self))
    }

    /// Makes room for the results of all columns.
    fn reserve(&self, result: &mut Unrounded) {
        result.reserve(self.width * self.goal.count(), !self.dtype.is_float());
    }
}
