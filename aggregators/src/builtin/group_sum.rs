//! `GoogleSQL:sum`, which `fedsql_group_by` nests. It takes a column of group numbers before its
//! column of values, and folds them by the grouped contract.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use super::errors::takes_no_rows;
use crate::{
    Accumulator, AnyTile, Buffer, DType, Description, Factory, GroupedAccumulator, GroupedRows,
    Intrinsic, Registry, Result, StateReader, StateWriter, Tensor, Tile, Unrounded,
    accumulator::match_specs,
    error::{invalid, require},
};

pub(super) const URI: &str = "GoogleSQL:sum";
/// A group number may pass those that there are by this many, which bounds what one input allocates.
const MOST_SKIPPED: usize = 1 << 20;

pub(super) struct GroupSum;

impl Factory for GroupSum {
    fn describe(&self, _: &Intrinsic, _rows: u64) -> Result<Description> {
        Err(takes_no_rows(URI))
    }

    fn create(&self, intrinsic: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        let Intrinsic { inputs, outputs, parameters, nested, .. } = intrinsic;
        let ([input], [output], [], []) = (&inputs[..], &outputs[..], &parameters[..], &nested[..])
        else {
            return Err(invalid!("`{URI}` has one input and one output, and nothing else"));
        };
        let from = input.dtype;
        let to = output.dtype;
        let widens = matches!((from, to), (DType::I32, DType::I64) | (DType::F32, DType::F64));
        require!(
            widens || from == to && from != DType::String,
            "`{URI}` cannot sum {from} into {to}"
        );
        require!(
            input.shape == output.shape && matches!(input.shape[..], [] | [None]),
            "`{URI}` takes and gives a column"
        );
        let sums =
            if from.is_float() { Sums::Floats(Vec::new()) } else { Sums::Integers(Vec::new()) };
        Ok(Box::new(Nested(sums)))
    }
}

/// A sum for each group. They grow with the groups, which are not known in advance.
enum Sums {
    Floats(Vec<f64>),
    Integers(Vec<i128>),
}

/// The sum of a group, which is made if it is new.
fn sum_of<T: Default + Clone>(sums: &mut Vec<T>, group: usize) -> &mut T {
    sums.resize(sums.len().max(group + 1), T::default());
    &mut sums[group]
}

fn add_integer(sums: &mut Vec<i128>, group: usize, value: i128) {
    let sum = sum_of(sums, group);
    *sum = sum.saturating_add(value);
}

impl Sums {
    fn len(&self) -> usize {
        match self {
            Self::Floats(sums) => sums.len(),
            Self::Integers(sums) => sums.len(),
        }
    }

    /// Takes in each group of `later` as the group that `number` gives it, or leaves it out.
    fn merge_as(&mut self, later: &Self, number: impl Fn(usize) -> Option<usize>) -> Result<()> {
        for at in 0..later.len() {
            let Some(group) = number(at) else { continue };
            match (&mut *self, later) {
                (Self::Floats(sums), Self::Floats(later)) => *sum_of(sums, group) += later[at],
                (Self::Integers(sums), Self::Integers(later)) => {
                    add_integer(sums, group, later[at])
                }
                _ => return Err(invalid!("the sums are of different dtypes")),
            }
        }
        Ok(())
    }
}

impl GroupedAccumulator for Sums {
    fn fold(&mut self, rows: &GroupedRows<'_>, _: &mut Buffer) -> Result<()> {
        let (AnyTile::Dense(values), Some(groups)) = (rows.values, rows.groups) else {
            return Err(takes_no_rows(URI));
        };
        for (row, &group) in groups.iter().enumerate() {
            let group = group as usize;
            match self {
                Self::Floats(sums) => *sum_of(sums, group) += values.float(row, 0),
                Self::Integers(sums) => {
                    add_integer(sums, group, values.integer(row, 0).unwrap_or(0))
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()> {
        self.merge_as(later.downcast()?, Some)
    }

    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()> {
        match self {
            Self::Floats(sums) => output.floats.extend(&sums[groups]),
            Self::Integers(sums) => {
                for &sum in &sums[groups] {
                    output.push_integer(sum);
                }
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        match self {
            Self::Floats(sums) => sums.clear(),
            Self::Integers(sums) => sums.clear(),
        }
    }
}

/// The sums as an aggregator of whole tensors, whose state is stored.
struct Nested(Sums);

impl Accumulator for Nested {
    fn validate(&self, _: &[Tile<'_>]) -> Result<()> {
        Err(takes_no_rows(URI))
    }

    fn fold(&mut self, _: &[Tile<'_>]) {}

    fn validate_tensors(&self, intrinsic: &Intrinsic, tensors: &[&Tensor]) -> Result<()> {
        let [groups, values] = tensors else {
            return Err(invalid!("`{URI}` takes group numbers and values"));
        };
        let groups = groups.values::<i64>()?;
        let count = values.elements().len();
        let most = (self.0.len() + count + MOST_SKIPPED).min(u32::MAX as usize);
        require!(groups.len() == count, "there must be a group number for each value");
        require!(
            groups.iter().all(|&group| (0..most as i64).contains(&group)),
            "a group number is negative or over {most}"
        );
        match_specs(intrinsic, &[values])
    }

    fn fold_tensors(&mut self, tensors: &[&Tensor]) {
        let numbers = tensors[0].as_tile().row::<i64>(0);
        let groups: Vec<_> = numbers.iter().map(|&group| group as u32).collect();
        let column = tensors[1].as_tile().reshaped(groups.len(), 1).expect("it was validated");
        let rows =
            GroupedRows { groups: Some(&groups), ..GroupedRows::new(AnyTile::Dense(column)) };
        self.0.fold(&rows, &mut Buffer::default()).expect("the rows are dense and have groups");
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.0.merge(&later.downcast::<Self>()?.0)
    }

    fn merge_groups(&mut self, later: &dyn Accumulator, numbers: &[Option<usize>]) -> Result<()> {
        let Self(later) = later.downcast()?;
        require!(later.len() == numbers.len(), "the sums do not fit their groups");
        self.0.merge_as(later, |group| numbers[group])
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        self.0.finish(0..self.0.len(), &mut outputs[0])
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.0.len() as u64);
        for group in 0..self.0.len() {
            match &self.0 {
                Sums::Floats(sums) => state.float(sums[group]),
                Sums::Integers(sums) => state.integer(sums[group]),
            }
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for _ in 0..state.count()? {
            match &mut self.0 {
                Sums::Floats(sums) => sums.push(state.float()?),
                Sums::Integers(sums) => sums.push(state.integer()?),
            }
        }
        Ok(())
    }
}
