//! Sums: of floats in f64, and of integers exactly.

use alloc::{boxed::Box, vec, vec::Vec};

use fearless_simd::{Simd, f64x8};

use super::{
    cells::Cells,
    columns::Columns,
    errors::no_contributions,
    integer_cells::{IntegerCells, IntegerRule},
    rule::{AtOnce, ColumnRule},
    signature::{RowType, Signature},
};
use crate::{
    Accumulator, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Level, Registry,
    Result, ResultKind, Size, StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::require,
    kernels::{Step, add_integers},
};

pub(super) struct Sum;

impl Factory for Sum {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        Ok(if Signature::default().check(intrinsic)?.dtype.is_float() {
            Columns::<Add<false>, 1>::describe(1.0)
        } else {
            Description { result: ResultKind::Integer, ..IntegerSums::describe() }
        })
    }

    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
        registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let RowType { dtype, width } = Signature::default().check(intrinsic)?;
        Ok(if dtype.is_float() {
            Cells::<Add<false>, 1>::boxed(registry.level(), width, grouping)
        } else {
            IntegerCells::<Add<false>>::boxed(dtype, width, grouping)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = Signature::default().check(intrinsic)?;
        Ok(if dtype.is_float() {
            Box::new(Columns::<Add<false>, 1>::new(registry.level(), width))
        } else {
            Box::new(IntegerSums::new(registry.level(), width, false))
        })
    }
}

/// A sum of values, divided by their number if `AVERAGES`.
pub(super) struct Add<const AVERAGES: bool>;

impl<const AVERAGES: bool> Step<1> for Add<AVERAGES> {
    #[inline(always)]
    fn step<S: Simd>([sum]: &mut [f64x8<S>; 1], value: f64x8<S>, _: f64x8<S>) {
        *sum += value;
    }
}

impl<const AVERAGES: bool> ColumnRule<1> for Add<AVERAGES> {
    /// Adding to -0 changes nothing, whereas 0 + -0 is 0.
    const START: [f64; 1] = [-0.0];
    const IS_SUM: bool = true;
    const AT_ONCE: Option<AtOnce> = Some(if AVERAGES { AtOnce::Mean } else { AtOnce::Sum });
    const OF_NOTHING: Option<f64> = if AVERAGES { None } else { Some(0.0) };

    #[inline(always)]
    fn step_one([sum]: [f64; 1], value: f64, _: f64) -> [f64; 1] {
        [sum + value]
    }

    fn merge([sum]: [f64; 1], _: f64, [later]: [f64; 1], _: f64) -> [f64; 1] {
        [sum + later]
    }

    #[inline(always)]
    fn finish([sum]: [f64; 1], total: f64) -> f64 {
        if AVERAGES { sum / total } else { sum }
    }
}

impl<const AVERAGES: bool> IntegerRule for Add<AVERAGES> {
    type Cell = i128;

    const OF_NOTHING: Option<i128> = if AVERAGES { None } else { Some(0) };

    fn step(sum: &mut i128, value: i128, _: u64) {
        *sum += value;
    }

    fn merge(sum: &mut i128, _: u64, later: &i128, _: u64) {
        *sum += later;
    }

    fn finish(&sum: &i128, count: u64, output: &mut Unrounded) {
        if AVERAGES { output.push_ratio(sum, count.into()) } else { output.push_integer(sum) }
    }
}

/// Fewer than 2^62 values of 64 bits cannot overflow these sums.
pub(super) struct IntegerSums {
    level: Level,
    averages: bool,
    count: u64,
    sums: Vec<i128>,
}

impl IntegerSums {
    pub fn new(level: Level, width: usize, averages: bool) -> Self {
        Self { level, averages, count: 0, sums: vec![0; width] }
    }

    pub fn describe() -> Description {
        let plain = Description::new(Size::new(size_of::<Self>() as u64, 16), 6.0);
        Description { grouped_bytes: IntegerCells::<Add<false>>::BYTES, ..plain }
    }
}

impl Accumulator for IntegerSums {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.count += inputs[0].rows() as u64;
        by_dtype!(inputs[0].dtype(), T,
            float => unreachable!("floats have an accumulator of their own"),
            integer => add_integers::<T>(self.level, &inputs[0], &mut self.sums));
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        require!(self.count + later.count < 1 << 62, "too many contributions");
        self.count += later.count;
        for (sum, more) in self.sums.iter_mut().zip(&later.sums) {
            *sum += more;
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        outputs[0].reserve(self.sums.len(), true);
        if self.averages && self.count == 0 {
            return Err(no_contributions());
        }
        for &sum in &self.sums {
            if self.averages {
                outputs[0].push_ratio(sum, self.count.into());
            } else {
                outputs[0].push_integer(sum);
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.count = 0;
        self.sums.fill(0);
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.count);
        for &sum in &self.sums {
            state.integer(sum);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.count = state.count()?;
        for sum in &mut self.sums {
            *sum = state.integer()?;
            let is_possible = sum.unsigned_abs() <= u128::from(self.count) << 64;
            require!(is_possible && self.count < 1 << 62, "the state holds an impossible sum");
        }
        Ok(())
    }
}
