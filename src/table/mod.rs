//! Sources that give their rows in order: text, records and contributions as they arrive.
//!
//! A [`Table`] is cut into [`Piece`]s by one thread at a time, and any thread decodes a piece into a
//! [`Batch`]. The batches then go, in order, to a pass or to a staging.

mod batch;
mod cell;
pub(crate) mod csv;
mod decimal;
mod examples;
mod feed;
pub mod frame;
pub(crate) mod libsvm;
mod lines;
pub(crate) mod matrix_market;
pub(crate) mod numbers;
mod options;
mod origin;
#[cfg_attr(not(feature = "parquet"), path = "parquet/absent.rs")]
pub(crate) mod parquet;
mod projection;
mod reading;
mod sparse_arrays;
pub(crate) mod sparse_npz;
pub(crate) mod tfrecord;

use std::sync::Arc;

use aggplan_planner::Format;
pub(crate) use batch::{
    Batch, Dropped, FIELD_SEPARATOR, MOST_NAMED_ROWS, NULL_KEY, Strings, Triple,
};
pub use examples::{ExampleIterator, Examples};
pub(crate) use feed::{Feed, Usage};
pub(crate) use frame::Frame;
pub use frame::FrameColumn;
pub use options::{Missing, TableOptions};
pub(crate) use origin::Origin;
pub(crate) use projection::Projection;
pub(crate) use reading::{Findings, Reading, Use};
pub(crate) use sparse_arrays::SparseArrays;

use crate::{
    InputFormat, Result,
    error::{invalid, require},
    formats::Holds,
    source::Entry,
};

/// Decodes some rows.
pub(crate) type Piece<'t> = Box<dyn FnOnce() -> Result<Batch> + Send + 't>;
pub(crate) type Pieces<'t> = Box<dyn Iterator<Item = Result<Piece<'t>>> + Send + 't>;

/// The rows that a stream is taken to have, if it goes on past its sample.
const ROWS_OF_A_STREAM: u64 = 1 << 20;

/// The most columns of a table of text or records.
const MOST_COLUMNS: usize = 50_000;

pub(crate) trait Table: Send + Sync {
    fn schema(&self) -> &Schema;

    /// Refuses, before any work, columns that cannot be read in this way.
    fn check(&self, _projection: &Projection) -> Result<()> {
        Ok(())
    }

    /// What a reading holds beside its pieces, if it may have `room`.
    fn state_bytes(&self, _projection: &Projection, _room: u64) -> u64 {
        0
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t>;
}

/// What the headers and a sample tell.
pub(crate) struct Schema {
    /// Its first file or its stream, and how many there are.
    pub name: String,
    pub parts: usize,
    pub columns: Vec<Column>,
    pub shape: Shape,
    pub format: Format,
    /// Estimates.
    pub rows: u64,
    pub bytes: u64,
    /// The cost of decoding a byte, where a vectorized addition costs 1.
    pub operations: f64,
    pub is_once: bool,
    pub warnings: Vec<String>,
}

pub(crate) struct Column {
    pub name: String,
    /// Whether it is used unless the job says otherwise.
    pub is_numeric: bool,
}

/// What the stack of a table is.
pub(crate) enum Shape {
    /// Some of its columns.
    Columns,
    /// Sparse rows, beside its columns. `is_ordered` if the entries come row by row.
    Sparse { width: u64, entries: u64, is_ordered: bool, has_known_size: bool },
    /// A checkpoint for each row, beside its columns.
    Tensors(Arc<[Entry]>),
}

/// A table before anything of it is read.
#[derive(Clone)]
pub(crate) enum TableSource {
    Encoded { origins: Arc<[Origin]>, format: InputFormat, options: TableOptions },
    Open(Arc<dyn Table>, TableOptions),
}

impl std::fmt::Debug for TableSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Encoded { origins, format, .. } => {
                write!(f, "{format:?} in {}", origins[0].name())
            }
            Self::Open(table, _) => f.write_str(&table.schema().name),
        }
    }
}

impl TableSource {
    /// Reads its headers and a sample.
    pub fn open(&self) -> Result<Arc<dyn Table>> {
        let (origins, format, options) = match self {
            Self::Open(table, _) => return Ok(table.clone()),
            Self::Encoded { origins, format, options } => (origins.clone(), *format, options),
        };
        require!(
            format == InputFormat::Csv
                || (options.delimiter, options.decimal, options.header, options.na.len())
                    == (None, None, None, 0),
            "{}: --delimiter, --decimal, --header, --no-header and --na are for CSV",
            origins[0].name()
        );
        match format.holds() {
            Holds::Table(open) | Holds::Archive(open) => open(origins, options),
            _ => Err(invalid!(
                "{} cannot be read as {format}, which needs a file",
                origins[0].name()
            )),
        }
    }
}

/// The pieces of each part in turn. A part is opened once the one before it has ended.
fn chained<'t, T, I>(
    parts: impl IntoIterator<Item = T, IntoIter: Send + 't>,
    open: impl FnMut(T) -> Result<I> + Send + 't,
) -> Pieces<'t>
where
    I: Iterator<Item = Result<Piece<'t>>> + Send + 't,
{
    use itertools::Itertools;
    Box::new(parts.into_iter().map(open).flatten_ok().map(Result::flatten))
}

/// Takes a number of protobuf or Thrift off the front.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(
        bytes
            .split_off(..=last)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

/// A text for a message, with what cannot be seen escaped.
fn quoted(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(160)]);
    format!(
        "{:?}{}",
        text.chars().take(40).collect::<String>(),
        if text.chars().count() > 40 { "..." } else { "" }
    )
}
