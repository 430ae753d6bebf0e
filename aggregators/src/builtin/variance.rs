//! The sample variance, by Welford's update and Chan's merge. That of one row is NaN.
//!
//! Values are measured from the first row, so a large offset costs no digits.

use alloc::{boxed::Box, vec, vec::Vec};

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f64x8, prelude::*};

use super::{
    cells::Cells,
    columns::Columns,
    integer_cells::{IntegerCells, IntegerRule},
    rule::ColumnRule,
    signature::{RowType, Signature},
};
use crate::{
    Accumulator, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Registry, Result,
    Size, StateReader, StateWriter, Tile, Unrounded, error::require, kernels::Step,
};

const SIGNATURE: Signature =
    Signature { is_weighted: false, has_any_output_dtype: true, parameter: None, numbers: &[] };

pub(super) struct Variance;

impl Factory for Variance {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        let floats = Columns::<Self, 3>::describe(3.0);
        if SIGNATURE.check(intrinsic)?.dtype.is_float() {
            return Ok(floats);
        }
        let fixed = floats.state.fixed + size_of::<IntegerVariance>() as u64;
        let plain = Description::new(Size::new(fixed, floats.state.per_column + 16 + 8), 60.0);
        Ok(Description { grouped_bytes: IntegerCells::<Self>::BYTES, ..plain })
    }

    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
        registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let RowType { dtype, width } = SIGNATURE.check(intrinsic)?;
        Ok(if dtype.is_float() {
            Cells::<Self, 3>::boxed(registry.level(), width, grouping)
        } else {
            IntegerCells::<Self>::boxed(dtype, width, grouping)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = SIGNATURE.check(intrinsic)?;
        let moments = Columns::new(registry.level(), width);
        Ok(if dtype.is_float() {
            Box::new(moments)
        } else {
            Box::new(IntegerVariance { origins: vec![0; width], row: vec![0.0; width], moments })
        })
    }
}

impl Step<3> for Variance {
    #[inline(always)]
    fn step<S: Simd>(cells: &mut [f64x8<S>; 3], value: f64x8<S>, share: f64x8<S>) {
        cells[0] = share.simd_eq(1.0).select(value, cells[0]);
        Self::step_settled(cells, value, share);
    }

    #[inline(always)]
    fn is_settled<S: Simd>(_: &[f64x8<S>; 3], share: f64) -> bool {
        share != 1.0
    }

    #[inline(always)]
    fn step_settled<S: Simd>(
        [origin, mean, squares]: &mut [f64x8<S>; 3],
        value: f64x8<S>,
        share: f64x8<S>,
    ) {
        let offset = value - *origin;
        let deviation = offset - *mean;
        *mean += deviation * share;
        *squares += deviation * (offset - *mean);
    }
}

impl ColumnRule<3> for Variance {
    const START: [f64; 3] = [0.0; 3];

    #[inline(always)]
    fn step_one([origin, mean, squares]: [f64; 3], value: f64, share: f64) -> [f64; 3] {
        let origin = if share == 1.0 { value } else { origin };
        let offset = value - origin;
        let deviation = offset - mean;
        let mean = mean + deviation * share;
        [origin, mean, squares + deviation * (offset - mean)]
    }

    fn factor(_: f64, total: f64) -> f64 {
        1.0 / total
    }

    fn merge(
        [origin, mean, squares]: [f64; 3],
        total: f64,
        later: [f64; 3],
        later_total: f64,
    ) -> [f64; 3] {
        let [later_origin, later_mean, later_squares] = later;
        let gap = (later_origin - origin) + (later_mean - mean);
        let share = later_total / (total + later_total);
        [origin, mean + gap * share, squares + later_squares + gap * gap * (total * share)]
    }

    fn finish([.., squares]: [f64; 3], total: f64) -> f64 {
        squares / (total - 1.0)
    }

    fn is_suspect([.., squares]: [f64; 3], _: f64) -> bool {
        !squares.is_finite()
    }
}

/// The moments of integers, measured from the first of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Moments {
    origin: i128,
    mean: f64,
    squares: f64,
}

impl IntegerRule for Variance {
    type Cell = Moments;

    fn step(cell: &mut Moments, value: i128, count: u64) {
        if count == 1 {
            cell.origin = value;
        }
        let offset = as_float(value - cell.origin);
        let share = Self::factor(1.0, count as f64);
        [_, cell.mean, cell.squares] =
            Self::step_one([0.0, cell.mean, cell.squares], offset, share);
    }

    fn merge(cell: &mut Moments, count: u64, later: &Moments, later_count: u64) {
        let own = [0.0, cell.mean, cell.squares];
        let more = [as_float(later.origin - cell.origin), later.mean, later.squares];
        [_, cell.mean, cell.squares] =
            <Self as ColumnRule<3>>::merge(own, count as f64, more, later_count as f64);
    }

    fn finish(cell: &Moments, count: u64, output: &mut Unrounded) {
        let moments = [0.0, cell.mean, cell.squares];
        output.floats.push(<Self as ColumnRule<3>>::finish(moments, count as f64));
    }
}

/// Converting 128 bits is several times slower, and rarely needed.
#[inline(always)]
fn as_float(difference: i128) -> f64 {
    #[cold]
    fn of_wide(difference: i128) -> f64 {
        difference as f64
    }
    i64::try_from(difference).map_or_else(|_| of_wide(difference), |narrow| narrow as f64)
}

/// Takes exact differences from the first row, since large integers do not survive as f64.
struct IntegerVariance {
    origins: Vec<i128>,
    row: Vec<f64>,
    moments: Columns<Variance, 3>,
}

impl Accumulator for IntegerVariance {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        for row in 0..inputs[0].rows() {
            let values = (0..self.row.len()).filter_map(|column| inputs[0].integer(row, column));
            for ((offset, origin), value) in self.row.iter_mut().zip(&mut self.origins).zip(values)
            {
                if self.moments.is_empty() {
                    *origin = value;
                }
                *offset = as_float(value - *origin);
            }
            self.moments.fold(&[Tile::of_row(&self.row)]);
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        if self.moments.is_empty() {
            self.origins.copy_from_slice(&later.origins);
        }
        self.moments.merge_adjusted(&later.moments, |column, [origin, mean, squares]| {
            [origin + (later.origins[column] - self.origins[column]) as f64, mean, squares]
        });
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        self.moments.finish(outputs)
    }

    fn reset(&mut self) {
        self.moments.reset();
    }

    fn save(&self, state: &mut StateWriter) {
        for &origin in &self.origins {
            state.integer(origin);
        }
        self.moments.save(state);
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for origin in &mut self.origins {
            *origin = state.integer()?;
            require!(origin.unsigned_abs() >> 64 == 0, "the state holds an impossible value");
        }
        self.moments.load(state)
    }
}
