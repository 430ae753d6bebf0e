//! The last row.

use alloc::boxed::Box;

use super::{
    errors::no_contributions,
    signature::{RowType, Signature},
};
use crate::{
    Accumulator, Buffer, DType, Description, Factory, Intrinsic, Registry, Result, ResultKind,
    Size, StateReader, StateWriter, Tile, Unrounded, error::require,
};

pub(super) struct Last;

impl Factory for Last {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        let dtype = Signature::default().check(intrinsic)?.dtype;
        let result = if dtype.is_float() { ResultKind::Fraction } else { ResultKind::Integer };
        Ok(Description {
            result,
            depends_on_order: true,
            ..Description::new(
                Size::new(size_of::<LastRow>() as u64 + 64, dtype.size() as u64),
                0.1,
            )
        })
    }

    fn create(&self, intrinsic: &Intrinsic, _: &Registry) -> Result<Box<dyn Accumulator>> {
        let RowType { dtype, width } = Signature::default().check(intrinsic)?;
        Ok(Box::new(LastRow { dtype, is_empty: true, bytes: Buffer::zeroed(width * dtype.size()) }))
    }
}

struct LastRow {
    dtype: DType,
    is_empty: bool,
    bytes: Buffer,
}

impl Accumulator for LastRow {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        if let Some(last) = inputs[0].rows().checked_sub(1) {
            self.is_empty = false;
            self.bytes.copy_from_slice(inputs[0].row_bytes(last));
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        if !later.is_empty {
            self.fold(&[Tile::of_buffer(self.dtype, &later.bytes)]);
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        if self.is_empty {
            return Err(no_contributions());
        }
        let row = Tile::of_buffer(self.dtype, &self.bytes);
        outputs[0].reserve(row.columns(), !self.dtype.is_float());
        for column in 0..row.columns() {
            match row.integer(0, column) {
                Some(integer) => outputs[0].push_integer(integer),
                None => outputs[0].floats.push(row.float(0, column)),
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.is_empty = true;
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.is_empty.into());
        state.bytes(&self.bytes);
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let is_empty = state.count()? != 0;
        let bytes = state.bytes()?;
        require!(bytes.len() == self.bytes.len(), "the state does not hold a row");
        self.is_empty = is_empty;
        self.bytes.copy_from_slice(bytes);
        Ok(())
    }
}
