//! The contract that each aggregator across rows implements.

use alloc::{boxed::Box, format, vec::Vec};
use core::any::Any;

use crate::{
    AnyTile, Error, ErrorKind, Intrinsic, Result, SparseTile, StateReader, StateWriter, Tensor,
    Tile, Unrounded,
    error::{invalid, require},
};

/// The most rows that [`Accumulator::fold_at_once`] takes.
pub const ROWS_AT_ONCE: usize = 256;

/// The arithmetic of one kind of aggregator. [`Aggregator`](crate::Aggregator) wraps it, and has checked whatever
/// reaches it against the intrinsic.
///
/// `inputs` has one tile for each input spec, all with the same number of rows. The result must
/// depend on the rows and their order alone, never on how they were cut into tiles.
pub trait Accumulator: Any + Send {
    /// Refuses values that [`fold`](Self::fold) cannot take, such as a negative weight.
    fn validate(&self, _inputs: &[Tile<'_>]) -> Result<()> {
        Ok(())
    }

    /// Takes in rows. It cannot fail, so a contribution is applied entirely or not at all.
    fn fold(&mut self, inputs: &[Tile<'_>]);

    /// Like [`fold`](Self::fold) for sparse values, if its [`Description`](crate::Description) says
    /// that it takes them. It validates the weights itself, before it changes anything.
    fn fold_sparse(&mut self, _values: &SparseTile<'_>, _weights: Option<&Tile<'_>>) -> Result<()> {
        Err(invalid!("the aggregator takes no sparse values"))
    }

    /// Like [`fold`](Self::fold) for the f64 products of each row with its factor, if its
    /// [`Description`](crate::Description) says that it takes them. The values are of any float dtype.
    fn fold_scaled(&mut self, _values: AnyTile<'_>, _factors: &[f64]) -> Result<()> {
        Err(invalid!("the aggregator takes no factors"))
    }

    /// Writes the result of at most [`ROWS_AT_ONCE`](crate::ROWS_AT_ONCE) rows alone, with no state in between, if its
    /// [`Description`](crate::Description) says that it can. They are floats of any width, and may have factors.
    /// Returns whether the result is [suspect](Unrounded::suspect).
    fn fold_at_once(
        &self,
        _inputs: &[Tile<'_>],
        _factors: Option<&[f64]>,
        _results: &mut [f64],
    ) -> Result<bool> {
        Err(unimplemented("fold rows at once"))
    }

    /// Called after the last row. If it returns true, it must be given the same rows again.
    fn next_round(&mut self) -> bool {
        false
    }

    /// Takes in the rows of `later`, which was made from the same intrinsic.
    fn merge(&mut self, later: &dyn Accumulator) -> Result<()>;

    /// Writes the result into `outputs`, one for each output spec and all empty.
    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()>;

    /// Forgets every row.
    fn reset(&mut self);

    /// Saves the state.
    fn save(&self, state: &mut StateWriter);

    /// Restores into a new accumulator what [`save`](Self::save) wrote.
    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()>;

    /// The version of what [`save`](Self::save) writes. Raise it when that changes, and let [`load`](Self::load)
    /// ask [`StateReader::version`]. A state of a later version is refused before it gets there.
    fn state_version(&self) -> u32 {
        1
    }

    /// Announces how many rows will come, for an accumulator that keeps them.
    fn expect_rows(&mut self, _rows: usize) {}

    /// The result for these rows alone, on an empty accumulator. Override it to avoid a copy.
    fn finish_tile(&mut self, inputs: &[Tile<'_>], outputs: &mut [Unrounded]) -> Result<()> {
        self.expect_rows(inputs.first().map_or(0, Tile::rows));
        self.fold(inputs);
        let finished = self.finish(outputs);
        self.reset();
        finished
    }

    /// Checks one contribution as whole tensors. Override it, and the next two, to take strings.
    fn validate_tensors(&self, intrinsic: &Intrinsic, tensors: &[&Tensor]) -> Result<()> {
        match_specs(intrinsic, tensors)?;
        self.validate(&as_tiles(tensors))
    }

    /// Takes in one contribution that [`validate_tensors`](Self::validate_tensors) has passed.
    fn fold_tensors(&mut self, tensors: &[&Tensor]) {
        self.fold(&as_tiles(tensors));
    }

    /// The report, if it is not what [`finish`](Self::finish) gives.
    fn report(&self) -> Option<Result<Vec<Tensor>>> {
        None
    }

    /// Splits its groups by their keys into so many states.
    fn partition(&self, _parts: usize) -> Result<Vec<Box<dyn Accumulator>>> {
        Err(unimplemented("be partitioned"))
    }

    /// For one that is nested in a grouping: takes in each group of `later` as the group at its
    /// place in `numbers`, or leaves it out.
    fn merge_groups(&mut self, _later: &dyn Accumulator, _numbers: &[Option<usize>]) -> Result<()> {
        Err(unimplemented("be nested in a grouping"))
    }
}

impl dyn Accumulator {
    /// This accumulator as its own type, for [`Accumulator::merge`].
    pub fn downcast<T: Accumulator>(&self) -> Result<&T> {
        let any: &dyn Any = self;
        any.downcast_ref().ok_or_else(|| invalid!("the aggregators are of different kinds"))
    }
}

fn unimplemented(what: &str) -> Error {
    Error::new(ErrorKind::Unimplemented, format!("the aggregator cannot {what}"))
}

fn as_tiles<'t>(tensors: &[&'t Tensor]) -> Vec<Tile<'t>> {
    tensors.iter().map(|tensor| tensor.as_tile()).collect()
}

/// Refuses tensors that are not the inputs of an intrinsic.
pub(crate) fn match_specs(intrinsic: &Intrinsic, tensors: &[&Tensor]) -> Result<()> {
    let uri = &intrinsic.uri;
    let specs = intrinsic.flatten(|intrinsic| &intrinsic.inputs);
    require!(
        specs.len() == tensors.len(),
        "`{uri}` takes {} inputs, not {}",
        specs.len(),
        tensors.len()
    );
    for (spec, tensor) in specs.iter().zip(tensors) {
        require!(
            spec.matches(tensor),
            "`{}` cannot be {} {:?}",
            spec.name,
            tensor.dtype(),
            tensor.shape()
        );
    }
    Ok(())
}
