//! What pandas says in a footer of the frame that it stored.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pandas {
    /// The name of each stored level of the index, or the description of a range.
    index_columns: Vec<Value>,
    columns: Vec<Described>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Described {
    field_name: Value,
    numpy_type: Value,
}

/// An index that counts the rows, and so is not stored.
#[derive(Clone, Copy)]
pub(super) struct RangeIndex {
    pub start: i64,
    pub step: i64,
}

impl Pandas {
    /// The data can be read without this description, so one that cannot be read says nothing.
    pub fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    /// The columns of durations and periods, each with its unit.
    pub fn units(&self) -> impl Iterator<Item = (&str, &str)> {
        self.columns.iter().filter_map(|column| {
            // Such as `timedelta64[ns]` or `duration[s][pyarrow]`.
            let mut pieces = column.numpy_type.as_str()?.split(['[', ']']);
            let dtype = pieces.next()?;
            if !["timedelta", "period", "duration"].iter().any(|start| dtype.starts_with(start)) {
                return None;
            }
            Some((column.field_name.as_str()?, pieces.next().unwrap_or_default()))
        })
    }

    /// The columns that are stored as numbers and that are no data: the index, durations and periods.
    pub fn not_data(&self) -> impl Iterator<Item = &str> {
        let of_index = self.index_columns.iter().filter_map(Value::as_str);
        of_index.chain(self.units().map(|(name, _)| name))
    }

    /// The `RangeIndex` and its name, if it has one. A file that holds only a part of the frame, as in
    /// a partitioned folder, may still describe the whole range, which then says nothing of its rows.
    pub fn range_index(&self, rows: u64) -> Option<(String, RangeIndex)> {
        let [index] = &self.index_columns[..] else { return None };
        let name = match &index["name"] {
            Value::String(name) => name.clone(),
            Value::Number(name) => name.to_string(),
            _ => return None,
        };
        let start = index["start"].as_i64()?;
        let step = index["step"].as_i64().filter(|&step| step != 0)?;
        let distance = i128::from(index["stop"].as_i64()?) - i128::from(start);
        let ahead = (distance * i128::from(step.signum())).max(0).unsigned_abs();
        let len = ahead.div_ceil(step.unsigned_abs().into());
        (index["kind"] == "range" && len == rows.into())
            .then_some((name, RangeIndex { start, step }))
    }
}
