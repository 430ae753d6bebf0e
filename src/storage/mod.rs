//! Bytes: input files that are read by position, spools, and memory that the system may refuse.
//!
//! Nothing here knows a format, a tensor or a job.

mod chains;
mod comparison;
mod input_file;
mod lookup;
mod memory;
mod open_file;
mod open_files;
mod ranged;
mod sparse;
mod spool;

pub(crate) use chains::{Chain, ChainReader, ChainWriter, Chunks};
pub(crate) use comparison::{ReadAt, are_same_bytes, are_same_files, file_from};
#[cfg(feature = "parquet")]
pub(crate) use input_file::FileStream;
pub(crate) use input_file::{InputFile, read_text};
pub(crate) use lookup::{exists, is_file, is_folder, may_exist};
#[cfg(feature = "parquet")]
pub(crate) use memory::expect_reuse;
pub(crate) use memory::{allocate, refused_memory, zeroed_words};
pub(crate) use open_file::OpenFile;
pub(crate) use open_files::{OpenFiles, Visit};
pub use ranged::RangeReader;
pub(crate) use ranged::RangedFile;
pub(crate) use sparse::SparseSpool;
pub(crate) use spool::{Spool, SpoolReader};
