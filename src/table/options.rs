//! What users say about their tables.

use std::{fmt, path::Path, str::FromStr};

use itertools::Itertools;

use crate::{Error, error::invalid};

/// The format of an input's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// A checkpoint in each file.
    Safetensors,
    /// A federated-compute report in each file.
    Fcv1,
    /// A NumPy array.
    Npy,
    /// Text with a header. Its delimiter is found from its first lines.
    Csv,
    /// The same as [`Csv`](Self::Csv).
    Tsv,
    /// Parquet, if the feature `parquet` is on.
    Parquet,
    /// A label and `index:value` pairs on each line.
    Libsvm,
    /// Matrix Market.
    MatrixMarket,
    /// A checkpoint in each file, or a sparse matrix from SciPy's `save_npz`.
    Npz,
    /// Records of `tf.train.Example`.
    Tfrecord,
    /// The same, compressed as a whole.
    TfrecordGzip,
}

/// Each name and extension. The first of a format is its own name.
const NAMES: [(&str, InputFormat); 17] = [
    ("safetensors", InputFormat::Safetensors),
    ("fcv1", InputFormat::Fcv1),
    ("npy", InputFormat::Npy),
    ("csv", InputFormat::Csv),
    ("txt", InputFormat::Csv),
    ("tsv", InputFormat::Tsv),
    ("parquet", InputFormat::Parquet),
    ("pq", InputFormat::Parquet),
    ("libsvm", InputFormat::Libsvm),
    ("svm", InputFormat::Libsvm),
    ("mtx", InputFormat::MatrixMarket),
    ("matrix-market", InputFormat::MatrixMarket),
    ("npz", InputFormat::Npz),
    ("tfrecord", InputFormat::Tfrecord),
    ("tfrecords", InputFormat::Tfrecord),
    ("tfrecord.gz", InputFormat::TfrecordGzip),
    ("tfrecords.gz", InputFormat::TfrecordGzip),
];

impl InputFormat {
    /// The format that a file's extension tells, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        NAMES
            .iter()
            .find(|(extension, _)| {
                name.strip_suffix(extension).is_some_and(|stem| stem.ends_with('.'))
            })
            .map(|it| it.1)
    }

    pub(crate) fn names() -> String {
        NAMES.iter().unique_by(|it| it.1 as u8).map(|it| it.0).join(", ")
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found =
            NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name.replace('_', "-")));
        found
            .map(|it| it.1)
            .ok_or_else(|| invalid!("`{name}` is not a format; use {}", Self::names()))
    }
}

impl fmt::Display for InputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|it| it.1 == *self).map_or("", |it| it.0))
    }
}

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
