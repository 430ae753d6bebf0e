//! Sources that give their rows in order: text, records and contributions as they arrive.
//!
//! A [`Table`] is cut into [`Piece`]s by one thread at a time, and any thread decodes a piece into a
//! [`Batch`]. The batches then go, in order, to a pass or to a staging.
//!
//! Nothing here knows a job, a plan, or which format a path has.

mod absence;
mod array_reader;
mod batch;
mod cell;
pub(crate) mod csv;
mod decimal;
mod decoding;
mod errand;
mod examples;
mod feed;
pub mod frame;
mod keys;
pub(crate) mod libsvm;
mod lines;
pub(crate) mod matrix_market;
pub(crate) mod numbers;
mod options;
mod origin;
#[cfg_attr(not(feature = "parquet"), path = "parquet/absent.rs")]
pub(crate) mod parquet;
mod partition;
mod projection;
mod quoting;
mod reading;
mod schema;
mod sparse_arrays;
pub(crate) mod sparse_npz;
pub(crate) mod tfrecord;
mod varint;

pub(crate) use batch::{Batch, Dropped, MOST_NAMED_ROWS, Strings, Triple};
pub(crate) use cell::NULL_KEY;
pub(crate) use errand::{Errand, Held, HeldSender};
pub use examples::{ExampleIterator, Examples};
pub(crate) use feed::{Feed, Usage};
pub(crate) use frame::Frame;
pub use frame::FrameColumn;
use itertools::Itertools;
pub(crate) use keys::{
    Dictionary, FIELD_SEPARATOR, Key, KeyColumn, KeyForm, KeyList, KeyType, KeyWidth, RowKeys,
    SharedDictionary, UNKNOWN,
};
pub(crate) use options::ValueRules;
pub use options::{Missing, NonFinite, TableOptions};
pub(crate) use origin::{Compression, Origin, TableFile};
pub(crate) use partition::{Partition, infer_kinds};
pub(crate) use projection::{ColumnInput, EmptyRows, Projection};
pub(crate) use quoting::quoted;
pub(crate) use reading::{Findings, Reading, Use};
pub(crate) use schema::{Column, MOST_COLUMNS, Schema, Shape};
pub(crate) use sparse_arrays::SparseArrays;

use crate::Result;

/// Decodes some rows.
pub(crate) type Piece<'t> = Box<dyn FnOnce() -> Result<Batch> + Send + 't>;
pub(crate) type Pieces<'t> = Box<dyn Iterator<Item = Result<Piece<'t>>> + Send + 't>;

/// An open table of any format.
pub(crate) trait Table: Send + Sync {
    fn schema(&self) -> &Schema;

    /// Refuses, before any work, columns that cannot be read in this way.
    fn check(&self, _projection: &Projection) -> Result<()> {
        Ok(())
    }

    /// How a column is declared, if the format says so.
    fn key_width(&self, _column: usize) -> Option<KeyWidth> {
        None
    }

    /// The bytes of these columns, if the format stores columns apart. They have been checked.
    fn bytes_of(&self, _projection: &Projection) -> Option<u64> {
        None
    }

    /// The number of its parts that can be read by themselves, if it has any. See [`Reading::splits`].
    fn split_count(&self) -> Option<u64> {
        None
    }

    /// What a reading holds beside its pieces, if it may have `room`.
    fn state_bytes(&self, _projection: &Projection, _room: u64) -> u64 {
        0
    }

    /// Cuts the input, in order, into pieces that any thread can decode.
    ///
    /// A piece starts from [`Reading::batch`], and adds the projection's columns of each row. It asks
    /// [`Reading::rounds`] of an integer that f64 cannot hold. Last it passes its batch through
    /// [`Reading::screened`], since nothing later looks for a NaN in a table. Each byte that is read goes to [`Reading::count`].
    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t>;
}

/// The pieces of each part in turn. A part is opened once the one before it has ended.
fn chained<'t, T, I>(
    parts: impl IntoIterator<Item = T, IntoIter: Send + 't>,
    open: impl FnMut(T) -> Result<I> + Send + 't,
) -> Pieces<'t>
where
    I: Iterator<Item = Result<Piece<'t>>> + Send + 't,
{
    Box::new(parts.into_iter().map(open).flatten_ok().map(Result::flatten))
}
