//! The least or the greatest value. One NaN makes it NaN.

use alloc::{boxed::Box, vec, vec::Vec};

use fearless_simd::{f64x8, prelude::*, u64x8};

use super::{
    cells::Cells,
    columns::Columns,
    errors::no_contributions,
    integer_cells::{IntegerCells, IntegerRule},
    rule::ColumnRule,
    signature::{RowType, Signature},
};
use crate::{
    Accumulator, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Level, Registry,
    Result, ResultKind, Size, StateReader, StateWriter, Tile, Unrounded,
    dtype::{Integer, by_dtype},
    error::invalid,
    kernels::{Step, keep_extremes},
};

pub(super) struct Extreme<const IS_MAXIMUM: bool>;

impl<const IS_MAXIMUM: bool> Factory for Extreme<IS_MAXIMUM> {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        let dtype = Signature::default().check(intrinsic)?.dtype;
        Ok(if dtype.is_float() {
            // An infinity at the other end leaves no trace.
            Description { notices_non_finite: false, ..Columns::<Self, 1>::describe(1.5) }
        } else {
            let state = Size::new(size_of::<IntegerExtremes<u8>>() as u64, dtype.size() as u64);
            Description {
                result: ResultKind::Integer,
                grouped_bytes: IntegerCells::<Self>::BYTES,
                ..Description::new(state, 1.0)
            }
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
            Cells::<Self, 1>::boxed(registry.level(), width, grouping)
        } else {
            IntegerCells::<Self>::boxed(dtype, width, grouping)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = Signature::default().check(intrinsic)?;
        let level = registry.level();
        Ok(by_dtype!(dtype, T,
        float => Box::new(Columns::<Self, 1>::new(level, width)),
        integer => {
            let start = if IS_MAXIMUM { T::MIN } else { T::MAX };
            let extremes = vec![start; width];
            let is_maximum = IS_MAXIMUM;
            Box::new(IntegerExtremes { level, is_maximum, is_empty: true, start, extremes })
        }))
    }
}

impl<const IS_MAXIMUM: bool> Step<1> for Extreme<IS_MAXIMUM> {
    #[inline(always)]
    fn step<S: Simd>([extreme]: &mut [f64x8<S>; 1], value: f64x8<S>, _: f64x8<S>) {
        let is_better = if IS_MAXIMUM { value.simd_gt(*extreme) } else { value.simd_lt(*extreme) };
        // Apart from the NaN, the choice is one instruction.
        let better = is_better.select(value, *extreme);
        let nan =
            value.is_nan().select(u64x8::splat(value.simd, u64::MAX), u64x8::splat(value.simd, 0));
        *extreme = (better.bitcast::<u64x8<S>>() | nan).bitcast();
    }
}

impl<const IS_MAXIMUM: bool> ColumnRule<1> for Extreme<IS_MAXIMUM> {
    const START: [f64; 1] = [if IS_MAXIMUM { f64::NEG_INFINITY } else { f64::INFINITY }];

    #[inline(always)]
    fn step_one(extreme: [f64; 1], value: f64, _: f64) -> [f64; 1] {
        <Self as ColumnRule<1>>::merge(extreme, 1.0, [value], 1.0)
    }

    fn merge([extreme]: [f64; 1], _: f64, [later]: [f64; 1], _: f64) -> [f64; 1] {
        let is_better = if IS_MAXIMUM { later > extreme } else { later < extreme };
        [if is_better || later.is_nan() { later } else { extreme }]
    }

    fn finish([extreme]: [f64; 1], _: f64) -> f64 {
        extreme
    }
}

impl<const IS_MAXIMUM: bool> IntegerRule for Extreme<IS_MAXIMUM> {
    type Cell = i128;

    fn step(extreme: &mut i128, value: i128, count: u64) {
        let is_better = if IS_MAXIMUM { value > *extreme } else { value < *extreme };
        *extreme = if is_better || count == 1 { value } else { *extreme };
    }

    fn merge(extreme: &mut i128, count: u64, &later: &i128, later_count: u64) {
        <Self as IntegerRule>::step(extreme, later, count + later_count);
    }

    fn finish(&extreme: &i128, _: u64, output: &mut Unrounded) {
        output.push_integer(extreme);
    }
}

struct IntegerExtremes<T> {
    level: Level,
    is_maximum: bool,
    is_empty: bool,
    start: T,
    extremes: Vec<T>,
}

impl<T: Integer + crate::Element> Accumulator for IntegerExtremes<T> {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.is_empty &= inputs[0].rows() == 0;
        keep_extremes(self.level, &inputs[0], self.is_maximum, &mut self.extremes);
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        if !later.is_empty {
            self.fold(&[Tile::of_row(&later.extremes)]);
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        if self.is_empty {
            return Err(no_contributions());
        }
        outputs[0].reserve(self.extremes.len(), true);
        for &extreme in &self.extremes {
            outputs[0].push_integer(extreme.into());
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.is_empty = true;
        self.extremes.fill(self.start);
    }

    fn save(&self, state: &mut StateWriter) {
        state.count((!self.is_empty).into());
        for &extreme in &self.extremes {
            state.integer(extreme.into());
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.is_empty = state.count()? == 0;
        for extreme in &mut self.extremes {
            let value = state.integer()?;
            *extreme = T::try_from(value).map_err(|_| invalid!("{value} is no {}", T::DTYPE))?;
        }
        Ok(())
    }
}
