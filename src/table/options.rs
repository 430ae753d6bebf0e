//! What users say about their tables.

/// How to read a table. By default all its numeric columns are used, and the rest is found out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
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

/// What to do about a missing value where a whole row is needed, as for a norm or a weight.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// Fail, naming the line and the column.
    #[default]
    Error,
    /// Run as if its row had not been given, and say so in the [`Report`](crate::Report).
    Drop,
}
