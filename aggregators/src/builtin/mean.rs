//! Means, with or without weights. The mean of identical rows is that row, bit for bit.

use alloc::{boxed::Box, vec, vec::Vec};

use fearless_simd::{f64x8, prelude::*};

use super::{
    cells::Cells,
    columns::Columns,
    double_double::DoubleDouble,
    integer_cells::IntegerCells,
    rule::{AtOnce, ColumnRule},
    signature::{RowType, Signature},
    sum::{Add, IntegerSums},
    weights::{check_total, validate_weights},
};
use crate::{
    Accumulator, DType, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Registry,
    Result, Size, StateReader, StateWriter, Tile, Unrounded, dtype::by_dtype, kernels::Step,
};

pub(super) struct Mean {
    pub is_weighted: bool,
}

enum Method {
    /// Sums of equal values of 24 bits or fewer are exact in f64.
    Plain,
    Clamped,
    Integers,
    WeightedIntegers,
}

impl Mean {
    fn check(&self, intrinsic: &Intrinsic) -> Result<RowType> {
        Signature { is_weighted: self.is_weighted, ..Signature::default() }.check(intrinsic)
    }

    fn method(&self, dtype: DType) -> Method {
        match (dtype.is_float(), self.is_weighted) {
            (true, false) if dtype != DType::F64 => Method::Plain,
            (true, _) => Method::Clamped,
            (false, false) => Method::Integers,
            (false, true) => Method::WeightedIntegers,
        }
    }
}

impl Factory for Mean {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        Ok(match self.method(self.check(intrinsic)?.dtype) {
            Method::Plain => Columns::<Add<true>, 1>::describe(1.0),
            Method::Clamped => Columns::<Clamped, 3>::describe(1.2),
            Method::Integers => IntegerSums::describe(),
            Method::WeightedIntegers => {
                Description::new(Size::new(size_of::<WeightedIntegers>() as u64, 16), 100.0)
            }
        })
    }

    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
        registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let RowType { dtype, width } = self.check(intrinsic)?;
        Ok(match self.method(dtype) {
            Method::Plain => Cells::<Add<true>, 1>::boxed(registry.level(), width, grouping),
            Method::Integers => IntegerCells::<Add<true>>::boxed(dtype, width, grouping),
            _ => Cells::<Clamped, 3>::boxed(registry.level(), width, grouping),
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = self.check(intrinsic)?;
        let level = registry.level();
        Ok(match self.method(dtype) {
            Method::Plain => Box::new(Columns::<Add<true>, 1>::new(level, width)),
            Method::Clamped => Box::new(Columns::<Clamped, 3>::new(level, width)),
            Method::Integers => Box::new(IntegerSums::new(level, width, true)),
            Method::WeightedIntegers => Box::new(WeightedIntegers {
                total: DoubleDouble::ZERO,
                sums: vec![DoubleDouble::ZERO; width],
            }),
        })
    }
}

/// Σwx / Σw rounds, so it is held to the range of its inputs where that is narrow. A range that is wide stays so,
/// and is followed no further.
struct Clamped;

/// A range is wide if it is more than this share of its lower end.
const NARROW: f64 = 1.0 / (1 << 20) as f64;

impl Step<3> for Clamped {
    const UNSETTLED: usize = 1;

    #[inline(always)]
    fn is_settled<S: Simd>(&[_, low, high]: &[f64x8<S>; 3], _: f64) -> bool {
        high.simd_gt(low + low.abs() * NARROW).all_true()
    }

    #[inline(always)]
    fn step_settled<S: Simd>([sum, ..]: &mut [f64x8<S>; 3], value: f64x8<S>, weight: f64x8<S>) {
        *sum += value * weight;
    }

    #[inline(always)]
    fn step<S: Simd>([sum, low, high]: &mut [f64x8<S>; 3], value: f64x8<S>, weight: f64x8<S>) {
        *sum += value * weight;
        *low = low.min(value);
        *high = high.max(value);
    }
}

impl ColumnRule<3> for Clamped {
    const START: [f64; 3] = [-0.0, f64::INFINITY, f64::NEG_INFINITY];
    const IS_SUM: bool = true;
    const AT_ONCE: Option<AtOnce> = Some(AtOnce::ClampedMean { narrow: NARROW });

    #[inline(always)]
    fn step_one([sum, low, high]: [f64; 3], value: f64, weight: f64) -> [f64; 3] {
        [
            sum + value * weight,
            if value < low { value } else { low },
            if value > high { value } else { high },
        ]
    }

    #[inline(always)]
    fn merge([sum, low, high]: [f64; 3], _: f64, later: [f64; 3], _: f64) -> [f64; 3] {
        let [later_sum, later_low, later_high] = later;
        [
            sum + later_sum,
            if later_low < low { later_low } else { low },
            if later_high > high { later_high } else { high },
        ]
    }

    #[inline(always)]
    fn finish([sum, low, high]: [f64; 3], total: f64) -> f64 {
        let mean = sum / total;
        // An overflow must stay visible, unless the range alone gives the answer.
        let is_clamped = mean.is_finite() & (high <= low + low.abs() * NARROW) | (low == high);
        if is_clamped & (mean < low) {
            low
        } else if is_clamped & (mean > high) {
            high
        } else {
            mean
        }
    }
}

/// 106 bits hold the product of a 64-bit integer and a weight closely enough to round it right.
struct WeightedIntegers {
    total: DoubleDouble,
    sums: Vec<DoubleDouble>,
}

impl Accumulator for WeightedIntegers {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        validate_weights(&inputs[1])
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        for row in 0..inputs[0].rows() {
            let weight = inputs[1].float(row, 0);
            self.total = self.total + weight.into();
            by_dtype!(inputs[0].dtype(), T,
            float => unreachable!("floats have an accumulator of their own"),
            integer => for (sum, &value) in self.sums.iter_mut().zip(inputs[0].row::<T>(row)) {
                *sum = *sum + DoubleDouble::from_integer(value.into()) * weight;
            });
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.total = self.total + later.total;
        for (sum, &more) in self.sums.iter_mut().zip(&later.sums) {
            *sum = *sum + more;
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        check_total(self.total.high)?;
        outputs[0].reserve(self.sums.len(), true);
        for sum in &self.sums {
            sum.push_quotient(self.total, &mut outputs[0]);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.total = DoubleDouble::ZERO;
        self.sums.fill(DoubleDouble::ZERO);
    }

    fn save(&self, state: &mut StateWriter) {
        for number in [&self.total].into_iter().chain(&self.sums) {
            state.float(number.high);
            state.float(number.low);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for number in [&mut self.total].into_iter().chain(&mut self.sums) {
            *number = DoubleDouble { high: state.float()?, low: state.float()? };
        }
        Ok(())
    }
}
