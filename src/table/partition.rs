//! Hive partitions: a folder named `year=2024` gives all rows below it that value in the column `year`.

use std::{collections::HashMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use aggplan_aggregators::MISSING;
use chrono::{NaiveDate, NaiveDateTime};
use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::{Origin, Reading, cell::Cell};
use crate::{
    Diagnostic, Result,
    error::{invalid, require},
};

/// How Hive, Spark, Polars, PyArrow and DuckDB write a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// One column's value for all rows of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub column: String,
    /// Nothing for a null.
    value: Option<String>,
    pub kind: PartitionKind,
}

/// What all values of a column are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum PartitionKind {
    Integer,
    /// Numbers that are not all integers. As keys they are text, so `1.10` is not `1.1`.
    Number,
    Date,
    Timestamp,
    Text,
}

fn days_since_1970(text: &str) -> Option<i64> {
    // The parser also takes a short year and spaces, which would make one key of two.
    let date = text.parse::<NaiveDate>().ok().filter(|date| date.to_string() == text)?;
    Some(date.to_epoch_days().into())
}

/// Such as `2024-03-01 12:00:00.5`. It has no zone.
fn nanoseconds_since_1970(text: &str) -> Option<i128> {
    days_since_1970(text.split_once(' ')?.0)?;
    let time = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok()?.and_utc();
    Some(i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
}

/// Earlier versions of DuckDB write a null in this way.
fn may_be_null(text: &str) -> bool {
    text.is_empty() || text.eq_ignore_ascii_case("null")
}

impl PartitionKind {
    fn of(text: &str) -> Self {
        // Zeros in front, as in `007`, make it a code.
        let is_plain = matches!(
            text.strip_prefix('-').unwrap_or(text).as_bytes(),
            [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]
        );
        // Python writes `1e-05`, but `12e3` is more likely a code.
        let has_point_or_exponent = [".", "e-", "e+"].iter().any(|mark| text.contains(mark));
        if text.parse::<i64>().is_ok_and(|integer| integer.to_string() == text) {
            Self::Integer
        } else if is_plain && has_point_or_exponent && text.parse::<f64>().is_ok() {
            Self::Number
        } else if days_since_1970(text).is_some() {
            Self::Date
        } else if nanoseconds_since_1970(text).is_some() {
            Self::Timestamp
        } else {
            Self::Text
        }
    }

    fn with(self, other: Self) -> Self {
        if self == other {
            self
        } else if self.is_numeric() && other.is_numeric() {
            Self::Number
        } else {
            Self::Text
        }
    }

    /// Whether the column is data unless the job says otherwise.
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Number)
    }
}

impl Partition {
    /// Those that the folders of a path name, which starts below the table's own folder.
    /// They are text until [`infer_kinds`] has seen all files.
    pub fn all_of(folders: &Path) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for folder in folders {
            let Some(partition) = Self::of(folder)? else { continue };
            let column = &partition.column;
            require!(
                all.iter().all(|outer| outer.column != *column),
                "two of its folders give the column {column:?}"
            );
            all.push(partition);
        }
        Ok(all)
    }

    fn of(folder: &OsStr) -> Result<Option<Self>> {
        let name = folder.as_bytes();
        let Some(sign @ 1..) = memchr::memchr(b'=', name) else { return Ok(None) };
        let decoded = |escaped| match percent_decode(escaped).decode_utf8() {
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(invalid!("the partition {} is not UTF-8", folder.display())),
        };
        let column = decoded(&name[..sign])?;
        let value = Some(decoded(&name[sign + 1..])?).filter(|value| value != NULL);
        Ok(Some(Self { column, value, kind: PartitionKind::Text }))
    }

    #[cfg(feature = "parquet")]
    pub(super) fn is_null(&self) -> bool {
        self.value.is_none()
    }

    /// Its value as a key.
    pub(super) fn cell(&self) -> Cell<'_> {
        let Some(text) = &self.value else { return Cell::Null };
        let typed = match self.kind {
            PartitionKind::Integer => text.parse().ok().map(Cell::Integer),
            PartitionKind::Date => days_since_1970(text).map(Cell::Date),
            PartitionKind::Timestamp => nanoseconds_since_1970(text)
                .map(|nanoseconds| Cell::Timestamp { nanoseconds, is_utc: false }),
            PartitionKind::Number | PartitionKind::Text => None,
        };
        typed.unwrap_or(Cell::Text(text.as_bytes()))
    }

    /// Its value as a number, in one of its files. `column` is its place in the schema.
    pub(super) fn number(&self, origin: &Origin, column: usize, reading: &Reading) -> Result<f64> {
        let Some(text) = &self.value else { return Ok(MISSING) };
        let place = || Diagnostic::from(origin.name()).in_column(&self.column);
        if let Ok(integer) = text.parse() {
            return reading.integer(integer, Some(column), &place);
        }
        text.parse().map_err(|_| invalid!("the partition {text:?} is not a number").within(place()))
    }
}

/// Gives each column the kind that fits all its values.
pub(crate) fn infer_kinds(partitions: &mut [&mut Partition]) {
    let mut kinds = HashMap::<String, PartitionKind>::new();
    for Partition { column, value, .. } in partitions.iter().map(|it| &**it) {
        if let Some(text) = value.as_deref().filter(|text| !may_be_null(text)) {
            let kind = PartitionKind::of(text);
            kinds.entry(column.clone()).and_modify(|it| *it = it.with(kind)).or_insert(kind);
        }
    }
    for partition in partitions {
        partition.kind = kinds.get(&partition.column).copied().unwrap_or(PartitionKind::Text);
        if partition.kind != PartitionKind::Text {
            partition.value.take_if(|text| may_be_null(text));
        }
    }
}
