//! Turns the change in each tensor of a result into factors.

use std::{ops::Range, sync::Mutex};

use crate::{
    Error, Result,
    coordinator::Session,
    factors::{Bases, Decomposition, Matrix, Rows, Side},
    prepare::finishing::{Factoring, Finishing, Made, Treatment, VALUES_AT_ONCE},
    runtime::lock,
    storage::Spool,
    tensors::{Entry, Factor, PartReader, cut},
};

/// What became of one tensor, and the squared norms of its change and of what its factors lack.
pub(super) struct Outcome {
    pub made: Made,
    pub square: f64,
    pub lost_square: f64,
    pub has_settled: bool,
}

impl From<Made> for Outcome {
    fn from(made: Made) -> Self {
        Self { made, square: 0.0, lost_square: 0.0, has_settled: true }
    }
}

/// Where the tensors of a result are read from, and where their factors go.
pub(super) struct Factorer<'f> {
    pub session: &'f Session<'f>,
    pub finishing: &'f Finishing<'f>,
    pub entries: &'f [Entry],
    pub interim: PartReader<'f>,
    pub base: Option<PartReader<'f>>,
    pub bases: Option<Bases<'f>>,
    pub factors: Mutex<Spool>,
}

impl Factorer<'_> {
    /// An adapter lacks a tensor that has not changed, unless that `is_target` of an input.
    pub fn outcome(&self, segment: usize, is_target: bool) -> Result<Outcome> {
        let may_be_left_out = self.finishing.writes_adapter && self.base.is_some() && !is_target;
        match &self.finishing.treatments[segment] {
            Treatment::Unchanged => Ok(Made::Nothing.into()),
            _ if may_be_left_out && !self.has_changed(segment)? => Ok(Made::Nothing.into()),
            Treatment::Whole => Ok(Made::Whole.into()),
            Treatment::Factored(factoring) => self.factor(segment, factoring),
        }
    }

    /// Reads what the result adds to the base, from the value at `start` on.
    fn read_change(&self, segment: usize, start: usize, into: &mut [f64]) -> Result<()> {
        self.session.go_on()?;
        self.interim.floats(&self.entries[segment], start, into)?;
        let is_core = matches!(self.finishing.treatments[segment], Treatment::Factored(it) if it.span.is_some());
        let Some((reader, base)) = self.base.as_ref().zip(self.finishing.base.as_ref()) else {
            return Ok(());
        };
        if !is_core {
            let mut old = vec![0.0; into.len()];
            reader.floats(base.entry(0, segment), start, &mut old)?;
            into.iter_mut().zip(old).for_each(|(value, old)| *value -= old);
        }
        Ok(())
    }

    fn has_changed(&self, segment: usize) -> Result<bool> {
        let mut change = Vec::new();
        for values in cut(0..self.entries[segment].len() as usize, VALUES_AT_ONCE) {
            change.resize(values.len(), 0.0);
            self.read_change(segment, values.start, &mut change)?;
            if change.iter().any(|&value| value != 0.0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn factor(&self, segment: usize, factoring: &Factoring) -> Result<Outcome> {
        let [height, width] = factoring.interim;
        let read = &|start, into: &mut [f64]| self.read_change(segment, start, into);
        let Some(found) = (Rows { height, width, read }).decompose(factoring.wanted)? else {
            let name = &self.entries[segment].name;
            let problem = format!(
                "the result has no factors for {name:?}: it holds a NaN, or its squares overflow"
            );
            return Err(Error::Overflow(problem.into()).with_tensor(name));
        };
        let Decomposition { mut left, mut right, square, lost_square, has_settled } = found;
        // B has the sizes, and A the directions, as when training starts.
        if factoring.is_transposed {
            for (mut down, mut up) in left.column_iter_mut().zip(right.column_iter_mut()) {
                if let Some(norm) = down.try_normalize_mut(0.0) {
                    up *= norm;
                }
            }
        }
        let rank = left.ncols();
        let product = factoring.product(rank);
        for (side, vectors, factor) in
            [(Side::Left, left, product.left), (Side::Right, right, product.right)]
        {
            let store = &mut |places, vectors: &Matrix| self.store(&factor, places, vectors);
            match self.bases.as_ref().zip(factoring.span) {
                Some((bases, span)) => bases.expand(span, side, &vectors, store)?,
                None => store(0..factor.length, &vectors.transpose())?,
            }
        }
        Ok(Outcome { made: Made::Factors(rank), square, lost_square, has_settled })
    }

    /// Stores some places of all the vectors of a factor, which has a row for each.
    fn store(&self, factor: &Factor, places: Range<usize>, vectors: &Matrix) -> Result<()> {
        self.session.go_on()?;
        let write = |index: usize, values: &[f64]| {
            let offset = factor.entry.offset + 8 * index as u64;
            lock(&self.factors).write_at(offset, bytemuck::cast_slice(values))
        };
        if !factor.is_rank_first {
            return write(places.start * factor.rank, vectors.as_slice());
        }
        for (vector, values) in vectors.row_iter().enumerate() {
            write(vector * factor.length + places.start, values.transpose().as_slice())?;
        }
        Ok(())
    }
}
