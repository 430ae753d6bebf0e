//! The checks and the bookkeeping around an accumulator.

use alloc::{boxed::Box, format, sync::Arc, vec, vec::Vec};
use core::borrow::Borrow;

use crate::{
    Accumulator, AnyTile, Buffer, DType, Error, ErrorKind, Intrinsic, Result, SparseTile,
    StateReader, StateWriter, Tensor, TensorSpec, Tile, Unrounded, error::require,
};

/// One running aggregation, made by a [`Registry`](crate::Registry).
///
/// A call that fails changes nothing. Merging and reporting take an aggregator by value, so one
/// that is consumed cannot be used again.
pub struct Aggregator {
    intrinsic: Arc<Intrinsic>,
    expected: Vec<ExpectedInput>,
    output_count: usize,
    input_count: u64,
    accumulator: Box<dyn Accumulator>,
}

#[derive(PartialEq)]
struct ExpectedInput {
    dtype: DType,
    /// The number of its values, if that is known.
    width: Option<usize>,
}

impl Aggregator {
    pub(crate) fn new(intrinsic: Arc<Intrinsic>, accumulator: Box<dyn Accumulator>) -> Self {
        let inputs = intrinsic.flatten(|intrinsic| &intrinsic.inputs);
        let expected = inputs
            .iter()
            .map(|spec| ExpectedInput { dtype: spec.dtype, width: spec.element_count() })
            .collect();
        let output_count = intrinsic.flatten(|intrinsic| &intrinsic.outputs).len();
        Self { intrinsic, expected, output_count, input_count: 0, accumulator }
    }

    /// What this aggregates.
    pub fn intrinsic(&self) -> &Intrinsic {
        &self.intrinsic
    }

    /// The number of contributions accumulated or merged.
    pub fn input_count(&self) -> u64 {
        self.input_count
    }

    /// Checks one contribution: the intrinsic's own inputs, then those of each nested one.
    pub fn validate(&self, tensors: &[impl Borrow<Tensor>]) -> Result<()> {
        self.count_with(1)?;
        self.accumulator.validate_tensors(&self.intrinsic, &borrowed(tensors))
    }

    /// Checks one contribution and takes it in.
    pub fn accumulate(&mut self, tensors: &[impl Borrow<Tensor>]) -> Result<()> {
        self.validate(tensors)?;
        self.accumulator.fold_tensors(&borrowed(tensors));
        self.input_count += 1;
        Ok(())
    }

    /// Takes in many contributions: one tile for each input, with one row for each contribution.
    pub fn accumulate_tiles(&mut self, inputs: &[Tile<'_>]) -> Result<()> {
        let input_count = self.count_with(self.validate_tiles(inputs)? as u64)?;
        self.accumulator.fold(inputs);
        self.input_count = input_count;
        Ok(())
    }

    /// Takes in many sparse contributions, with their weights if the intrinsic has any.
    pub fn accumulate_sparse(
        &mut self,
        values: &SparseTile<'_>,
        weights: Option<&Tile<'_>>,
    ) -> Result<()> {
        let rows = values.rows();
        let width = values.width();
        let input_tiles = if weights.is_some() { 2 } else { 1 };
        require!(
            self.expected.len() == input_tiles
                && self.expected[0].width == Some(width)
                && weights.is_none_or(|weights| {
                    weights.rows() == rows && self.expected[1].width == Some(weights.columns())
                }),
            "`{}` cannot take {rows} sparse rows of {width} values",
            self.intrinsic.uri
        );
        let input_count = self.count_with(rows as u64)?;
        self.accumulator.fold_sparse(values, weights)?;
        self.input_count = input_count;
        Ok(())
    }

    /// Takes in many contributions of floats, each multiplied by its factor.
    pub fn accumulate_scaled(&mut self, values: AnyTile<'_>, factors: &[f64]) -> Result<()> {
        let is_float = match values {
            AnyTile::Dense(tile) => tile.dtype().is_float(),
            AnyTile::Sparse(_) => true,
        };
        let width = match values {
            AnyTile::Dense(tile) => tile.columns(),
            AnyTile::Sparse(tile) => tile.width(),
        };
        require!(
            is_float
                && self.expected == [ExpectedInput { dtype: DType::F64, width: Some(width) }]
                && factors.len() == values.rows(),
            "`{}` cannot take {} rows of {width} values with {} factors",
            self.intrinsic.uri,
            values.rows(),
            factors.len()
        );
        let input_count = self.count_with(factors.len() as u64)?;
        self.accumulator.fold_scaled(values, factors)?;
        self.input_count = input_count;
        Ok(())
    }

    /// What [`Accumulator::fold_at_once`] gives. It changes nothing.
    pub fn fold_at_once(
        &self,
        inputs: &[Tile<'_>],
        factors: Option<&[f64]>,
        results: &mut [f64],
    ) -> Result<bool> {
        let fits = |(values, others): (&Tile<'_>, &[Tile<'_>])| {
            let rows = values.rows();
            values.dtype().is_float()
                && values.columns() == results.len()
                && rows <= crate::ROWS_AT_ONCE
                && factors.is_none_or(|factors| factors.len() == rows && others.is_empty())
                && others.iter().all(|other| other.rows() == rows && other.columns() == 1)
        };
        require!(
            inputs.len() == self.expected.len() && inputs.split_first().is_some_and(fits),
            "`{}` cannot fold these rows at once",
            self.intrinsic.uri
        );
        self.accumulator.validate(inputs)?;
        self.accumulator.fold_at_once(inputs, factors, results)
    }

    /// Ends a round. If it returns true, the same contributions must be accumulated again.
    pub fn next_round(&mut self) -> bool {
        let goes_on = self.accumulator.next_round();
        if goes_on {
            self.input_count = 0;
        }
        goes_on
    }

    /// Announces how many contributions will come, so that one that keeps them allocates once.
    pub fn expect_rows(&mut self, count: usize) {
        self.accumulator.expect_rows(count);
    }

    /// Takes in the contributions of `later`, which must have the same intrinsic.
    pub fn merge(&mut self, later: Aggregator) -> Result<()> {
        self.merge_borrowed(&later)
    }

    pub(crate) fn merge_borrowed(&mut self, later: &Aggregator) -> Result<()> {
        require!(
            Arc::ptr_eq(&self.intrinsic, &later.intrinsic) || self.intrinsic == later.intrinsic,
            "cannot merge `{}` into `{}`: their configurations differ",
            later.intrinsic.uri,
            self.intrinsic.uri
        );
        let input_count = self.count_with(later.input_count)?;
        self.accumulator.merge(&*later.accumulator)?;
        self.input_count = input_count;
        Ok(())
    }

    /// Forgets every contribution.
    pub fn reset(&mut self) {
        self.accumulator.reset();
        self.input_count = 0;
    }

    /// The state as bytes, for [`Registry::deserialize`](crate::Registry::deserialize).
    pub fn serialize(&self) -> Vec<u8> {
        let mut state = StateWriter::begin(&self.intrinsic, self.accumulator.state_version());
        state.count(self.input_count);
        self.accumulator.save(&mut state);
        state.end()
    }

    pub(crate) fn restored(mut self, bytes: &[u8]) -> Result<Self> {
        let mut state =
            StateReader::begin(&self.intrinsic, self.accumulator.state_version(), bytes)?;
        self.input_count = state.count()?;
        self.accumulator.load(&mut state)?;
        state.end()?;
        Ok(self)
    }

    /// Whether there is a result. A mean of nothing, for one, has none.
    pub fn can_report(&self) -> bool {
        self.reported().is_ok()
    }

    /// Splits a grouping by its keys into `parts` serialized states, each with the whole count of inputs.
    pub fn partition(&self, parts: usize) -> Result<Vec<Vec<u8>>> {
        require!((1..=1 << 20).contains(&parts), "there must be from 1 to 2^20 parts, not {parts}");
        let serialize = |part| {
            Self { input_count: self.input_count, ..Self::new(self.intrinsic.clone(), part) }
                .serialize()
        };
        Ok(self.accumulator.partition(parts)?.into_iter().map(serialize).collect())
    }

    /// The result, rounded to the output specs.
    pub fn report(self) -> Result<Vec<Tensor>> {
        self.reported()
    }

    pub(crate) fn merge_groups(&mut self, later: &Self, numbers: &[Option<usize>]) -> Result<()> {
        self.accumulator.merge_groups(&*later.accumulator, numbers)
    }

    pub(crate) fn reported(&self) -> Result<Vec<Tensor>> {
        if let Some(report) = self.accumulator.report() {
            return report;
        }
        let mut results = vec![Unrounded::default(); self.output_count];
        self.unrounded(&mut results)?;
        let specs = self.intrinsic.flatten(|intrinsic| &intrinsic.outputs);
        specs.into_iter().zip(&results).map(|(spec, result)| rounded(spec, result)).collect()
    }

    /// Writes the result before rounding, one for each output spec.
    #[doc(hidden)]
    pub fn unrounded(&self, outputs: &mut [Unrounded]) -> Result<()> {
        self.clear(outputs)?;
        self.accumulator.finish(outputs)
    }

    /// Like [`unrounded`](Self::unrounded) for `inputs` alone. The aggregator is empty afterwards.
    #[doc(hidden)]
    pub fn unrounded_of(&mut self, inputs: &[Tile<'_>], outputs: &mut [Unrounded]) -> Result<()> {
        self.validate_tiles(inputs)?;
        self.clear(outputs)?;
        self.reset();
        self.accumulator.finish_tile(inputs, outputs)
    }

    fn clear(&self, outputs: &mut [Unrounded]) -> Result<()> {
        require!(outputs.len() == self.output_count, "there are {} outputs", self.output_count);
        for output in outputs {
            output.clear();
        }
        Ok(())
    }

    fn count_with(&self, more: u64) -> Result<u64> {
        let count = self.input_count.checked_add(more).filter(|&count| count < 1 << 62);
        count.ok_or_else(|| Error::new(ErrorKind::Overflow, "too many contributions"))
    }

    /// Returns the number of rows.
    fn validate_tiles(&self, inputs: &[Tile<'_>]) -> Result<usize> {
        let uri = &self.intrinsic.uri;
        let count = self.expected.len();
        require!(inputs.len() == count, "`{uri}` takes {count} inputs, not {}", inputs.len());
        let rows = inputs.first().map_or(1, Tile::rows);
        for (tile, &ExpectedInput { dtype, width }) in inputs.iter().zip(&self.expected) {
            require!(
                tile.dtype() == dtype
                    && tile.rows() == rows
                    && width.is_none_or(|width| width == tile.columns()),
                "`{uri}` cannot take {} rows of {} {} values",
                tile.rows(),
                tile.columns(),
                tile.dtype()
            );
        }
        self.accumulator.validate(inputs)?;
        Ok(rows)
    }
}

fn borrowed(tensors: &[impl Borrow<Tensor>]) -> Vec<&Tensor> {
    tensors.iter().map(Borrow::borrow).collect()
}

fn rounded(spec: &TensorSpec, result: &Unrounded) -> Result<Tensor> {
    let mut data = Buffer::zeroed(result.floats.len() * spec.dtype.size());
    let overflow = |unfit| Error::new(ErrorKind::Overflow, format!("`{}`: {unfit}", spec.name));
    result.round(spec.dtype, &mut data).map_err(overflow)?;
    let known: usize = spec.shape.iter().flatten().product();
    let unknown = result.floats.len() / known.max(1);
    let shape: Vec<_> = spec.shape.iter().map(|length| length.unwrap_or(unknown)).collect();
    Ok(Tensor::from_buffer(spec.dtype, &shape, data)?.named(&spec.name))
}

impl core::fmt::Debug for Aggregator {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Aggregator({}, {} inputs)", self.intrinsic.uri, self.input_count)
    }
}
