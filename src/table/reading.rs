//! One pass through a table, and the rules for the values that it meets.

mod findings;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aggplan_aggregators::{Level, Tile, is_missing};
pub(crate) use findings::{Findings, Log};

use super::{Batch, Missing, Piece, Pieces, Projection, Schema, Table};
use crate::{
    Error, NonFinite, Result,
    coordinator::{Master, Session, Verdict, Worker},
    error::invalid,
    execute::Stop,
};

pub(crate) type Batches<'r> = Box<dyn Iterator<Item = Result<Batch>> + 'r>;

/// The part of decoding a batch that depends on the batches before it. It is called in their order,
/// and gives those that take the batch's place.
pub(crate) type Sequel = Box<dyn for<'r> FnOnce(Batch, &'r Reading) -> Batches<'r> + Send>;

/// What a program does with a column of numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Nothing,
    Values,
    Weights,
    /// Weights of everything, so that a row of weight 0 can be passed over.
    CommonWeights,
}

pub(crate) struct Reading {
    pub projection: Projection,
    /// For each of the projection's numbers.
    pub uses: Vec<Use>,
    /// Whether the stack is used otherwise than column by column.
    pub needs_whole_rows: bool,
    /// Whether a row that weighs nothing is left out here, since no staging follows that could.
    pub leaves_out_weightless: bool,
    /// Whether the program has an exact aggregate, so that no integer may be rounded.
    pub is_exact: bool,
    pub missing: Missing,
    pub non_finite: NonFinite,
    pub level: Level,
    /// About the encoded bytes of a piece, and the most of one row.
    pub piece_bytes: usize,
    pub most_row_bytes: usize,
    /// What [`Table::state_bytes`] was offered, and where to spill.
    #[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only Parquet needs them"))]
    pub state: (u64, std::path::PathBuf),
    pub bytes_read: AtomicU64,
    pub log: Log,
}

impl Reading {
    pub fn count(&self, bytes: usize) {
        self.bytes_read.fetch_add(bytes as u64, Relaxed);
    }

    /// An empty batch with room for so many rows.
    pub fn batch(&self, rows: usize) -> Batch {
        let numbers = self.uses.iter().map(|_| Vec::with_capacity(rows)).collect();
        Batch {
            values: Vec::with_capacity(rows * self.projection.stack.len()),
            numbers,
            ..Batch::default()
        }
    }

    /// Applies the rules for missing values, NaNs and weights. `locate` names a row.
    pub fn screened(
        &self,
        schema: &Schema,
        mut batch: Batch,
        locate: impl Fn(usize) -> String,
    ) -> Result<Batch> {
        let is_finite = |values: &[f64]| Tile::of_row(values).is_finite(self.level);
        let is_plain = |(values, &usage): (&Vec<f64>, &Use)| match usage {
            Use::Nothing => true,
            Use::Values => is_finite(values),
            Use::Weights | Use::CommonWeights => {
                values.iter().all(|&weight| 0.0 < weight && weight < f64::INFINITY)
            }
        };
        let (has_plain_stack, width) = (is_finite(&batch.values), self.projection.stack.len());
        if has_plain_stack && batch.numbers.iter().zip(&self.uses).all(is_plain) {
            return Ok(batch);
        }
        for row in 0..batch.rows {
            let numbers = self.projection.numbers.iter().zip(&self.uses).zip(&batch.numbers);
            let numbers =
                numbers.map(|((&(_, column), &usage), values)| (column, values[row], Some(usage)));
            let is_weightless = numbers
                .clone()
                .any(|(_, value, usage)| usage == Some(Use::CommonWeights) && value == 0.0);
            let stack = self
                .projection
                .stack
                .iter()
                .zip(&batch.values[row * width..])
                .map(|(&column, &value)| (column, value, None));
            let (mut is_dropped, mut has_missing) = (false, false);
            for (column, value, usage) in
                numbers.chain(stack.take(if has_plain_stack || is_weightless { 0 } else { width }))
            {
                has_missing |= is_missing(value);
                if !value.is_finite() || value < 0.0 && usage.is_some() {
                    is_dropped |= self.drops(value, usage, || {
                        format!("{}, column {:?}", locate(row), schema.columns[column].name)
                    })?;
                }
            }
            if is_dropped {
                batch.dropped.push(|| locate(row));
            }
            batch
                .left_out
                .extend((is_dropped || is_weightless && self.leaves_out_weightless).then_some(row));
            batch.has_missing |= has_missing && !is_dropped;
        }
        Ok(batch)
    }

    /// Whether a value of the stack, or of a column with this use, takes its row out.
    pub fn drops(
        &self,
        value: f64,
        usage: Option<Use>,
        place: impl FnOnce() -> String,
    ) -> Result<bool> {
        let is_weight = matches!(usage, Some(Use::Weights | Use::CommonWeights));
        match (is_missing(value), self.missing, self.non_finite) {
            _ if usage == Some(Use::Nothing) => Ok(false),
            (true, ..) if usage.is_none() && !self.needs_whole_rows => Ok(false),
            (true, Missing::Drop, _) => Ok(true),
            (true, Missing::Error, _) => Err(invalid!(
                "{}: the value is missing, and the program needs whole rows; --missing drop leaves such rows out",
                place()
            )),
            _ if is_weight && !(value.is_finite() && value >= 0.0) => {
                Err(invalid!("{}: weights must be finite and not negative, not {value}", place()))
            }
            _ if value.is_finite() => Ok(false),
            (.., NonFinite::Error) => {
                let what = if value.is_nan() { "a NaN" } else { "an infinity" };
                Err(Error::NonFinite(format!(
                    "{}: there is {what}; --non-finite drop leaves such rows out",
                    place()
                )))
            }
            (.., rule) => Ok(rule == NonFinite::Drop),
        }
    }

    /// A round in which so many threads decode the table, and `take` gets its batches in order.
    pub fn run(
        &self,
        session: &Session<'_>,
        table: &dyn Table,
        (is_pooled, threads): (bool, usize),
        take: impl FnMut(Batch) -> Result<(), Stop> + Send,
    ) -> Result<(), Stop> {
        let mut master =
            Taker { reading: self, pieces: table.pieces(self), has_failed: false, take };
        session.round(is_pooled, &mut master, vec![Decoder; threads], None).map(drop)
    }
}

struct Taker<'t, F> {
    reading: &'t Reading,
    pieces: Pieces<'t>,
    has_failed: bool,
    take: F,
}

#[derive(Clone)]
struct Decoder;

impl<'t, F: FnMut(Batch) -> Result<(), Stop> + Send> Master for Taker<'t, F> {
    /// A failure to cut a piece is a task too, so that one in an earlier piece comes first.
    type Task = Result<Piece<'t>>;
    type State = Batch;
    type Result = ();
    type Error = Stop;

    fn next_task(&mut self) -> Option<Self::Task> {
        let piece = if self.has_failed { None } else { self.pieces.next() };
        piece.inspect(|piece| self.has_failed = piece.is_err())
    }

    fn combine(&mut self, mut batch: Batch) -> Result<(), Stop> {
        match batch.sequel.take() {
            Some(sequel) => sequel(batch, self.reading).try_for_each(|batch| (self.take)(batch?)),
            None => (self.take)(batch),
        }
    }

    fn end_round(&mut self) -> Result<Verdict<()>, Stop> {
        Ok(Verdict::Halt(()))
    }
}

impl<'t, F: FnMut(Batch) -> Result<(), Stop> + Send> Worker<Taker<'t, F>> for Decoder {
    fn compute(&mut self, piece: Result<Piece<'t>>, _: Option<&()>) -> Result<Batch, Stop> {
        Ok(piece?()?)
    }
}
