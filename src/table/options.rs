//! What users say about their tables, and about values that cannot be computed with.

/// How to read a table. By default all its numeric columns are used, and the rest is found out.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct TableOptions {
    /// The columns of the stack, in this order.
    pub columns: Vec<String>,
    /// Columns that are left out of the stack.
    pub exclude_columns: Vec<String>,
    /// Further spellings of a missing value in a CSV.
    pub na: Vec<String>,
    /// The ASCII character between the cells of a CSV.
    pub delimiter: Option<char>,
    /// The decimal mark of a CSV: `.` or `,`.
    pub decimal: Option<char>,
    /// The encoding of text that is not UTF-8, by its name in the WHATWG standard.
    pub encoding: Option<String>,
    /// Whether a CSV's first row is a header. Without one the columns are named from `0` on.
    pub header: Option<bool>,
}

impl TableOptions {
    /// Whether any is set that only a CSV has.
    pub(crate) fn has_any_for_csv(&self) -> bool {
        self.delimiter.is_some()
            || self.decimal.is_some()
            || self.header.is_some()
            || !self.na.is_empty()
    }
}

/// What to do about a missing value where a whole row is needed, as for a norm or a weight.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// Fail, naming the line and the column.
    #[default]
    Error,
    /// Run as if its row had not been given, and say so in the [`Report`](crate::Report).
    Drop,
}

/// What to do about a NaN or an infinity in an input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum NonFinite {
    /// Fail, naming the file and the tensor.
    #[default]
    Error,
    /// Run as if its row had not been given, and say so in the [`Report`](crate::Report).
    Drop,
    /// Compute by the rules of IEEE 754.
    Keep,
}

/// What a reading does about values that cannot be computed with.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct ValueRules {
    /// Nothing, if the job's rule does not reach this table. A missing value is then always refused.
    pub missing: Option<Missing>,
    pub non_finite: NonFinite,
}

impl ValueRules {
    /// Whether a value can take its row out.
    pub fn may_drop_rows(self) -> bool {
        self.missing == Some(Missing::Drop) || self.non_finite == NonFinite::Drop
    }

    /// For a table beside the stack. A row that was dropped from it would no longer line up with the stack's.
    pub const KEEPING_ALL_ROWS: Self = Self { missing: None, non_finite: NonFinite::Keep };
}
