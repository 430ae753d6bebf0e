//! Where outputs go. Every sink is written by position, so any sweep can stream into it. Tables, and rows
//! whose number is not known, go through a spool for that.
//!
//! Nothing here knows a job, a plan, or how a value is computed.

mod archive;
mod commit;
mod companions;
mod csv;
mod folder;
mod headers;
mod npz;
mod output_layout;
mod overwriting;
#[cfg_attr(not(feature = "parquet"), path = "parquet/absent.rs")]
mod parquet;
mod pending;
mod pending_file;
mod pytorch;
mod replaceable;
mod state_file;
mod target;
pub(crate) mod temporary;
mod writer;

pub(crate) use commit::{commit, write_whole};
pub(crate) use companions::{Companions, FileCopy, FolderEdits};
pub(crate) use output_layout::{COPIED_VALUES_AT_ONCE, COPYING_BYTES, OutputLayout};
pub(crate) use overwriting::{InputPaths, check_distinct, check_spares_rows};
pub(crate) use pending::Pending;
pub(crate) use pending_file::PendingFile;
pub(crate) use replaceable::check_replaceable;
pub(crate) use state_file::{StateReader, StateWriter};
pub use target::Sink;
pub(crate) use writer::{Finished, Writer};
