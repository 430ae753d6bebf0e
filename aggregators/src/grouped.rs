//! The contract through which a runtime folds rows: one state holds every group, and can pass over
//! missing values. An aggregate that has only a plain accumulator gets it from an adapter.

use alloc::vec::Vec;
use core::{any::Any, ops::Range};

use crate::{AnyTile, Buffer, Result, Tile, Unrounded, error::invalid};

/// The f64 that stands for a missing value. It is a NaN that no arithmetic makes.
pub const MISSING: f64 = f64::from_bits(0x7ff8_0000_4d49_5353);

/// Whether a value is [`MISSING`], and no other NaN.
#[inline(always)]
pub fn is_missing(value: f64) -> bool {
    value.to_bits() == MISSING.to_bits()
}

/// Some rows for a [`GroupedAccumulator`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct GroupedRows<'a> {
    /// The values.
    pub values: AnyTile<'a>,
    /// The group of each row. A row whose group the accumulator does not have is passed over.
    /// Without them all rows are in group 0.
    pub groups: Option<&'a [u32]>,
    /// A column of weights, if the intrinsic has any.
    pub weights: Option<Tile<'a>>,
    /// An f64 tile of the shape of the values, which is [`MISSING`] where one is to be passed over.
    pub presence: Option<Tile<'a>>,
    /// What each row is to be multiplied by. Only rows without groups have them.
    #[doc(hidden)]
    pub factors: Option<&'a [f64]>,
}

impl<'a> GroupedRows<'a> {
    /// Rows of one group, all present, without weights.
    pub fn new(values: AnyTile<'a>) -> Self {
        Self { values, groups: None, weights: None, presence: None, factors: None }
    }

    /// Some of the rows. Like slicing, it panics if the range is out of bounds.
    #[doc(hidden)]
    #[inline]
    pub fn part(&self, rows: Range<usize>) -> Self {
        let cut = |tile: Tile<'a>| tile.part(rows.clone(), 0..tile.columns());
        let values = match self.values {
            AnyTile::Dense(tile) => AnyTile::Dense(cut(tile)),
            AnyTile::Sparse(tile) => AnyTile::Sparse(tile.part(rows.clone())),
        };
        Self {
            values,
            groups: self.groups.map(|groups| &groups[rows.clone()]),
            weights: self.weights.map(cut),
            presence: self.presence.map(cut),
            factors: self.factors.map(|factors| &factors[rows.clone()]),
        }
    }
}

/// What a [`GroupedAccumulator`] is made for.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Grouping {
    /// The number of groups.
    pub groups: usize,
    /// Whether its rows come with a [`presence`](GroupedRows::presence).
    pub has_missing: bool,
}

impl Grouping {
    /// Makes one.
    pub fn new(groups: usize, has_missing: bool) -> Self {
        Self { groups, has_missing }
    }
}

/// Gives the same bits as one [`Accumulator`](crate::Accumulator) for each group and column would,
/// from state that lies in vectors indexed by group.
pub trait GroupedAccumulator: Any + Send {
    /// Takes in rows. `scratch` may grow to an f64 for each value.
    fn fold(&mut self, rows: &GroupedRows<'_>, scratch: &mut Buffer) -> Result<()>;

    /// Takes in the rows of `later`, which was made in the same way.
    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()>;

    /// Appends a row of results for each of these groups, with NaN where there is none.
    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()>;

    /// Forgets every row.
    fn reset(&mut self);

    /// All of its state, if that is a number of floats which its rows do not change.
    fn floats(&mut self) -> Option<&mut [f64]> {
        None
    }

    /// Announces how many rows each group will get, for one that keeps them.
    #[doc(hidden)]
    fn expect_rows(&mut self, _rows: usize) -> Result<()> {
        Ok(())
    }

    /// Called after the last row. If it returns true, it must be given the same rows again.
    #[doc(hidden)]
    fn next_round(&mut self) -> bool {
        false
    }

    /// Appends its state, for another process of the same version.
    #[doc(hidden)]
    fn save(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let floats = self.floats().ok_or_else(|| invalid!("the aggregator cannot be saved"))?;
        bytes.extend_from_slice(bytemuck::cast_slice(floats));
        Ok(())
    }

    /// Restores into a new one what [`save`](Self::save) wrote, and takes that from the front of `bytes`.
    #[doc(hidden)]
    fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let floats = self.floats().ok_or_else(|| invalid!("the aggregator cannot be loaded"))?;
        let state: &mut [u8] = bytemuck::cast_slice_mut(floats);
        let saved = bytes.split_off(..state.len());
        state.copy_from_slice(saved.ok_or_else(|| invalid!("the state is cut short"))?);
        Ok(())
    }
}

impl dyn GroupedAccumulator {
    /// This accumulator as its own type, for [`GroupedAccumulator::merge`].
    pub fn downcast<T: GroupedAccumulator>(&self) -> Result<&T> {
        let any: &dyn Any = self;
        any.downcast_ref().ok_or_else(|| invalid!("the aggregators are of different kinds"))
    }
}
