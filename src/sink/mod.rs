//! Where outputs go. Every sink is written by position, so any sweep can stream into it. Text, and rows
//! whose number is not known, go through a spool for that.
//!
//! Nothing here knows a job, a plan, or how a value is computed.

mod commit;
mod csv;
mod folder;
mod headers;
mod npz;
mod output_layout;
mod overwriting;
mod pending;
mod pending_file;
mod replaceable;
mod target;
pub(crate) mod temporary;
mod writer;

pub(crate) use commit::{commit, write_whole};
pub(crate) use output_layout::{COPIED_VALUES_AT_ONCE, Companions, OutputLayout};
pub(crate) use overwriting::{InputPaths, check_distinct, check_spares_rows};
pub(crate) use pending::Pending;
pub(crate) use pending_file::PendingFile;
pub(crate) use replaceable::check_replaceable;
pub use target::Sink;
pub(crate) use writer::{Finished, Writer};
