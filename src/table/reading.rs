//! One pass through a table, and the rules for the values that it meets.

mod findings;

use itertools::izip;
use std::{
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use aggplan_aggregators::{Level, Tile, is_missing};
pub(crate) use findings::{Findings, Log};

use super::{Batch, Missing, NonFinite, Piece, Projection, Schema, SharedDictionary, ValueRules};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, invalid},
};

pub(crate) type Batches<'r> = Box<dyn Iterator<Item = Result<Batch>> + 'r>;

/// The part of decoding a batch that depends on the batches before it. It is called in their order,
/// and gives those that take the batch's place.
pub(crate) type Sequel = Box<dyn for<'r> FnOnce(Batch, &'r Reading) -> Batches<'r> + Send>;

/// What a program does with a column of numbers.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Use {
    Nothing,
    Values,
    Weights,
    /// Weights of everything, so that a row of weight 0 can be passed over.
    CommonWeights,
}

pub(crate) struct Reading {
    /// The name of the input that the table is.
    pub input: String,
    pub projection: Projection,
    /// For each of the projection's numbers.
    pub uses: Vec<Use>,
    /// Whether the stack is used otherwise than column by column.
    pub needs_whole_rows: bool,
    /// Whether a row that weighs nothing is left out here, since no staging follows that could.
    pub leaves_out_weightless: bool,
    /// Whether the program has an exact aggregate, so that no integer may be rounded.
    pub is_exact: bool,
    pub rules: ValueRules,
    /// Where the threads that decode look keys up.
    pub dictionary: Option<Arc<SharedDictionary>>,
    /// The splits that are read, if not the whole table. A batch then marks the start of each.
    pub splits: Option<Range<u64>>,
    /// Whether the rest of the table is not wanted.
    pub is_stopped: AtomicBool,
    pub level: Level,
    /// About the encoded bytes of a piece, and the most of one row.
    pub piece_bytes: usize,
    pub most_row_bytes: usize,
    /// What [`Table::state_bytes`](super::Table::state_bytes) was offered.
    #[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only Parquet needs it"))]
    pub state_room: u64,
    #[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only Parquet needs it"))]
    pub temp_dir: PathBuf,
    pub bytes_read: AtomicU64,
    pub log: Log,
}

impl Reading {
    pub fn count(&self, bytes: usize) {
        self.bytes_read.fetch_add(bytes as u64, Relaxed);
    }

    /// Ends it early. No further batch is handed on.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Whether it takes any of these splits.
    pub fn takes(&self, splits: Range<u64>) -> bool {
        self.splits.as_ref().is_none_or(|own| own.start < splits.end && splits.start < own.end)
    }

    /// The piece that comes before those of a split, if splits are marked.
    pub fn split_mark<'t>(&self) -> Option<Piece<'t>> {
        let mark = || Ok(Batch { starts_split: true, ..Batch::default() });
        self.splits.is_some().then(|| Box::new(mark) as Piece<'t>)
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
        locate: &dyn Fn(usize) -> Diagnostic,
    ) -> Result<Batch> {
        let has_plain_stack = Tile::of_row(&batch.values).is_finite(self.level);
        let mut columns = batch.numbers.iter().zip(&self.uses);
        if has_plain_stack && columns.all(|(values, &usage)| self.are_plain(values, usage)) {
            return Ok(batch);
        }
        let width = self.projection.stack.len();
        for row in 0..batch.rows {
            let mut is_weightless = false;
            let mut is_dropped = false;
            let mut has_missing = false;
            let mut judge = |column: usize, value: f64, usage: Option<Use>| -> Result<()> {
                has_missing |= is_missing(value);
                if !value.is_finite() || value < 0.0 && usage.is_some() {
                    let place = || locate(row).in_column(&schema.columns[column].name);
                    is_dropped |= self.drops(value, usage, &place)?;
                }
                Ok(())
            };
            for (number, &usage, values) in
                izip!(&self.projection.numbers, &self.uses, &batch.numbers)
            {
                is_weightless |= usage == Use::CommonWeights && values[row] == 0.0;
                judge(number.column, values[row], Some(usage))?;
            }
            if !has_plain_stack && !is_weightless {
                for (&column, &value) in
                    self.projection.stack.iter().zip(&batch.values[row * width..])
                {
                    judge(column, value, None)?;
                }
            }
            if is_dropped {
                batch.dropped.push(|| locate(row).into());
            }
            if is_dropped || is_weightless && self.leaves_out_weightless {
                batch.left_out.push(row);
            }
            batch.has_missing |= has_missing && !is_dropped;
        }
        Ok(batch)
    }

    /// Whether no rule applies to any value of a column.
    fn are_plain(&self, values: &[f64], usage: Use) -> bool {
        match usage {
            Use::Nothing => true,
            Use::Values => Tile::of_row(values).is_finite(self.level),
            Use::Weights | Use::CommonWeights => {
                values.iter().all(|&weight| 0.0 < weight && weight < f64::INFINITY)
            }
        }
    }

    /// Whether a value takes its row out. `usage` is that of its column, or nothing for the stack.
    #[inline]
    pub fn drops(
        &self,
        value: f64,
        usage: Option<Use>,
        place: &dyn Fn() -> Diagnostic,
    ) -> Result<bool> {
        if usage == Some(Use::Nothing) {
            return Ok(false);
        }
        if is_missing(value) {
            let is_passed_over = usage.is_none() && !self.needs_whole_rows;
            return match self.rules.missing {
                _ if is_passed_over => Ok(false),
                Some(Missing::Drop) => Ok(true),
                _ => Err(self.missing_value(place())),
            };
        }
        let is_weight = matches!(usage, Some(Use::Weights | Use::CommonWeights));
        if is_weight && !(value.is_finite() && value >= 0.0) {
            return Err(
                invalid!("weights must be finite and not negative, not {value}").within(place())
            );
        }
        match self.rules.non_finite {
            _ if value.is_finite() => Ok(false),
            NonFinite::Keep => Ok(false),
            NonFinite::Drop => Ok(true),
            NonFinite::Error => Err(non_finite_value(value, place())),
        }
    }

    #[cold]
    fn missing_value(&self, place: Diagnostic) -> Error {
        let problem =
            diagnostic!(place, ": the value is missing, and the program needs whole rows");
        if self.rules.missing.is_none() {
            return Error::Invalid(problem);
        }
        let advice = JobOption::Missing.set_to("drop");
        Error::Invalid(diagnostic!(problem, "; ", advice, " leaves such rows out"))
    }
}

#[cold]
fn non_finite_value(value: f64, place: Diagnostic) -> Error {
    let what = if value.is_nan() { "a NaN" } else { "an infinity" };
    Error::NonFinite(diagnostic!(
        place,
        format!(": there is {what}; "),
        JobOption::NonFinite.set_to("drop"),
        " leaves such rows out"
    ))
}
