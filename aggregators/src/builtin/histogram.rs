//! The number of each column's values in equal bins, or the sum of their weights.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    signature::Signature,
    weights::{self, validate_weights},
};
use crate::{
    Accumulator, Description, Factory, Intrinsic, Level, Registry, Result, ResultKind, Size,
    StateReader, StateWriter, Tile, Unrounded,
    error::{invalid, require},
    kernels::Bins,
};

/// So many values are widened on the stack, and stay in the first cache until they are counted.
const VALUES_AT_ONCE: usize = 512;
/// With AVX2, a value takes about 3 ns: half to find its bin, and half to read and count it.
const OPERATIONS: f64 = 24.0;

pub(super) struct Histogram;

/// An intrinsic of a histogram that was found well formed.
#[derive(Clone, Copy)]
struct HistogramSpec {
    width: usize,
    bins: Bins,
    is_weighted: bool,
}

impl HistogramSpec {
    fn new(intrinsic: &Intrinsic) -> Result<Self> {
        let uri = &intrinsic.uri;
        let (Some(list), Some(low), Some(high)) =
            (intrinsic.list("bins"), intrinsic.number("low"), intrinsic.number("high"))
        else {
            return Err(invalid!(
                "`{uri}` needs the list `bins`, and the numbers `low` and `high`"
            ));
        };
        let is_weighted = intrinsic.inputs.len() > 1;
        let signature = Signature {
            is_weighted,
            has_any_output_dtype: true,
            parameter: Some("bins"),
            numbers: &["low", "high"],
        };
        let width = signature.check(intrinsic)?.width;
        let bins = Bins::new(list.len(), low, high)?;
        require!(
            width.saturating_mul(bins.slots()) < isize::MAX as usize / 128,
            "`{uri}` cannot hold {} bins for each of {width} columns",
            bins.count()
        );
        Ok(Self { width, bins, is_weighted })
    }
}

impl Factory for Histogram {
    fn describe(&self, intrinsic: &Intrinsic, _rows: u64) -> Result<Description> {
        let HistogramSpec { bins, is_weighted, .. } = HistogramSpec::new(intrinsic)?;
        let column = bins.slots() * size_of::<f64>();
        let state = Size::new(size_of::<Tallies>() as u64, column as u64);
        Ok(Description {
            result: if is_weighted { ResultKind::Fraction } else { ResultKind::Count },
            notices_non_finite: true,
            ..Description::new(state, OPERATIONS)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let spec = HistogramSpec::new(intrinsic)?;
        let sums = vec![0.0; spec.width * spec.bins.slots()];
        Ok(Box::new(Tallies { level: registry.level(), spec, sums }))
    }
}

struct Tallies {
    level: Level,
    spec: HistogramSpec,
    /// The weight in each slot of each column. Without weights a row weighs 1, which is exact for 2^53 rows.
    sums: Vec<f64>,
}

impl Tallies {
    fn add(&mut self, values: &Tile<'_>, weight_of: impl Fn(usize) -> f64) {
        let HistogramSpec { width, bins, .. } = self.spec;
        let rows_at_once = (VALUES_AT_ONCE / width.max(1)).max(1);
        let mut buffer = [0.0; VALUES_AT_ONCE];
        for first_column in (0..width).step_by(VALUES_AT_ONCE) {
            let columns = first_column..width.min(first_column + VALUES_AT_ONCE);
            let sums = &mut self.sums[first_column * bins.slots()..];
            for first_row in (0..values.rows()).step_by(rows_at_once) {
                let rows = first_row..values.rows().min(first_row + rows_at_once);
                let widened = &mut buffer[..rows.len() * columns.len()];
                values.part(rows.clone(), columns.clone()).widen(self.level, widened);
                let slots = bins.find_slots(self.level, widened);
                for (row, slots) in rows.zip(slots.chunks_exact(columns.len())) {
                    let weight = weight_of(row);
                    for (column, &slot) in slots.iter().enumerate() {
                        sums[column * bins.slots() + slot as usize] += weight;
                    }
                }
            }
        }
    }
}

impl Accumulator for Tallies {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        inputs.get(1).map_or(Ok(()), validate_weights)
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        match inputs.get(1) {
            Some(weights) => self.add(&inputs[0], weights::column(weights)),
            None => self.add(&inputs[0], |_| 1.0),
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        for (sum, more) in self.sums.iter_mut().zip(&later.downcast::<Self>()?.sums) {
            *sum += more;
        }
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let HistogramSpec { width, bins, is_weighted } = self.spec;
        let result = &mut outputs[0];
        result.reserve(width * bins.count(), !is_weighted);
        for column in self.sums.chunks_exact(bins.slots()) {
            let sums = &column[..bins.count()];
            result.suspect |= column[bins.non_finite_slot()] > 0.0;
            result.floats.extend_from_slice(sums);
            if !is_weighted {
                result.integers.extend(sums.iter().map(|&count| i128::from(count as u64)));
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.sums.fill(0.0);
    }

    fn save(&self, state: &mut StateWriter) {
        for &sum in &self.sums {
            state.float(sum);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for sum in &mut self.sums {
            *sum = state.float()?;
            require!(*sum >= 0.0, "the state holds an impossible histogram");
        }
        Ok(())
    }
}
