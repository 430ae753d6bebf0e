//! `GoogleSQL:sum`. It takes a column of group numbers before its column of values.

use alloc::{boxed::Box, vec::Vec};

use super::takes_no_rows;
use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Registry, Result, StateReader,
    StateWriter, Tensor, Tile, Unrounded,
    accumulator::match_specs,
    error::{invalid, require},
};

/// A group number may pass those that there are by this many, which bounds what one input allocates.
const MOST_SKIPPED: usize = 1 << 20;

pub(super) struct GroupSum;

impl Factory for GroupSum {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        Err(takes_no_rows(&intrinsic.uri))
    }

    fn create(&self, intrinsic: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        let Intrinsic { uri, inputs, outputs, parameters, nested } = intrinsic;
        let ([input], [output], [], []) = (&inputs[..], &outputs[..], &parameters[..], &nested[..])
        else {
            return Err(invalid!("`{uri}` has one input and one output, and nothing else"));
        };
        let (from, to) = (input.dtype, output.dtype);
        let widens = matches!((from, to), (DType::I32, DType::I64) | (DType::F32, DType::F64));
        require!(
            widens || from == to && from != DType::String,
            "`{uri}` cannot sum {from} into {to}"
        );
        require!(
            input.shape == output.shape && matches!(input.shape[..], [] | [None]),
            "`{uri}` takes and gives a column"
        );
        Ok(Box::new(Sums { is_float: from.is_float(), sums: Unrounded::default() }))
    }
}

struct Sums {
    is_float: bool,
    /// Either its floats or its integers, for each group.
    sums: Unrounded,
}

impl Sums {
    fn len(&self) -> usize {
        self.sums.floats.len().max(self.sums.integers.len())
    }

    fn add(&mut self, group: usize, float: impl FnOnce() -> f64, integer: impl FnOnce() -> i128) {
        let len = self.len().max(group + 1);
        if self.is_float {
            self.sums.floats.resize(len, 0.0);
            self.sums.floats[group] += float();
        } else {
            self.sums.integers.resize(len, 0);
            self.sums.integers[group] = self.sums.integers[group].saturating_add(integer());
        }
    }
}

impl Accumulator for Sums {
    fn validate(&self, _: &[Tile<'_>]) -> Result<()> {
        Err(takes_no_rows("GoogleSQL:sum"))
    }

    fn fold(&mut self, _: &[Tile<'_>]) {}

    fn validate_tensors(&self, intrinsic: &Intrinsic, tensors: &[&Tensor]) -> Result<()> {
        let [groups, values] = tensors else {
            return Err(invalid!("`{}` takes group numbers and values", intrinsic.uri));
        };
        let (groups, most) =
            (groups.values::<i64>()?, self.len() + values.elements().len() + MOST_SKIPPED);
        require!(
            groups.len() == values.elements().len(),
            "there must be a group number for each value"
        );
        require!(
            groups.iter().all(|&group| (0..most as i64).contains(&group)),
            "a group number is negative or over {most}"
        );
        match_specs(intrinsic, &[values])
    }

    fn fold_tensors(&mut self, tensors: &[&Tensor]) {
        let values = tensors[1].as_tile();
        for (at, &group) in tensors[0].as_tile().row::<i64>(0).iter().enumerate() {
            self.add(group as usize, || values.float(0, at), || values.integer(0, at).unwrap_or(0));
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.merge_groups(
            later,
            &(0..later.downcast::<Self>()?.len()).map(Some).collect::<Vec<_>>(),
        )
    }

    fn merge_groups(&mut self, later: &dyn Accumulator, numbers: &[Option<usize>]) -> Result<()> {
        let later = later.downcast::<Self>()?;
        require!(
            later.is_float == self.is_float && later.len() == numbers.len(),
            "the sums do not fit their groups"
        );
        for (at, group) in numbers.iter().enumerate().filter_map(|(at, &group)| Some((at, group?)))
        {
            self.add(group, || later.sums.floats[at], || later.sums.integers[at]);
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        outputs[0].floats.extend(&self.sums.floats);
        self.sums.integers.iter().for_each(|&sum| outputs[0].push_integer(sum));
        Ok(())
    }

    fn reset(&mut self) {
        self.sums.clear();
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.len() as u64);
        self.sums.floats.iter().for_each(|&sum| state.float(sum));
        self.sums.integers.iter().for_each(|&sum| state.integer(sum));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for _ in 0..state.count()? {
            match self.is_float {
                true => self.sums.floats.push(state.float()?),
                false => self.sums.integers.push(state.integer()?),
            }
        }
        Ok(())
    }
}
