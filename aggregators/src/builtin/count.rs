//! The number of values in each column.

use alloc::boxed::Box;

use fearless_simd::{Simd, f64x8};

use super::{cells::Cells, rule::ColumnRule, signature::Signature};
use crate::{
    Accumulator, Description, Factory, GroupedAccumulator, Grouping, Intrinsic, Registry, Result,
    ResultKind, Size, SparseTile, StateReader, StateWriter, Tile, Unrounded, kernels::Step,
};

const SIGNATURE: Signature =
    Signature { is_weighted: false, has_any_output_dtype: true, parameter: None, numbers: &[] };

pub(super) struct Count;

impl Factory for Count {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        SIGNATURE.check(intrinsic)?;
        let state = Size::new(size_of::<Counter>() as u64, 0);
        let plain = Description::new(state, 0.0);
        Ok(Description {
            result: ResultKind::Count,
            takes_sparse: true,
            grouped_bytes: Some(0),
            ..plain
        })
    }

    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
        registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        Ok(Cells::<Self, 0>::boxed(registry.level(), SIGNATURE.check(intrinsic)?.width, grouping))
    }

    fn create(&self, intrinsic: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counter { width: SIGNATURE.check(intrinsic)?.width, rows: 0 }))
    }
}

impl Step<0> for Count {
    fn step<S: Simd>(_: &mut [f64x8<S>; 0], _: f64x8<S>, _: f64x8<S>) {}
}

impl ColumnRule<0> for Count {
    const START: [f64; 0] = [];
    const OF_NOTHING: Option<f64> = Some(0.0);
    const IS_SUM: bool = true;
    const READS_VALUES: bool = false;

    fn step_one(_: [f64; 0], _: f64, _: f64) -> [f64; 0] {
        []
    }

    fn merge(_: [f64; 0], _: f64, _: [f64; 0], _: f64) -> [f64; 0] {
        []
    }

    fn finish(_: [f64; 0], total: f64) -> f64 {
        total
    }
}

struct Counter {
    width: usize,
    rows: u64,
}

impl Accumulator for Counter {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.rows = self.rows.saturating_add(inputs[0].rows() as u64);
    }

    fn fold_sparse(&mut self, values: &SparseTile<'_>, _: Option<&Tile<'_>>) -> Result<()> {
        self.rows = self.rows.saturating_add(values.rows() as u64);
        Ok(())
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.rows = self.rows.saturating_add(later.downcast::<Self>()?.rows);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        outputs[0].reserve(self.width, true);
        for _ in 0..self.width {
            outputs[0].push_integer(self.rows.into());
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.rows = 0;
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.rows);
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.rows = state.count()?;
        Ok(())
    }
}
