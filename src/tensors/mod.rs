//! Tensors that can be read by position: the formats that store them, and the reading of their values.
//!
//! A [`Part`] is one checkpoint or array, with an [`Entry`] for each tensor. A [`View`] lines parts up
//! as the rows of a layout, and a [`Reader`] fetches [`Block`]s of a view.
//!
//! Nothing here knows a table, a source or a job.

pub(crate) mod adapter;
mod borrowed;
mod decoder;
mod encoding;
mod entry;
mod equality;
pub(crate) mod fcv1;
mod filling;
mod float8;
pub(crate) mod folder;
mod limits;
mod low_rank;
pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod order;
mod part;
mod part_reader;
pub(crate) mod pytorch;
mod quantization;
mod reader;
mod safetensors;
mod scales;
mod selection;
mod strided;
mod transpose;
mod view;
mod zip_member;

pub use borrowed::TensorRef;
pub(crate) use entry::{Entry, EntryTables, Header, MAX_VALUES, Metadata, Tail};
pub(crate) use folder::ModelFolder;
pub(crate) use low_rank::{Factor, Gains, LowRank, Product, cut};
pub(crate) use part::{Backing, Part, Store, Unreadable};
pub(crate) use part_reader::PartReader;
pub(crate) use quantization::Quantization;
pub(crate) use reader::{Block, Reader};
pub(crate) use selection::Selection;
pub(crate) use view::View;
pub(crate) use zip_member::{ZipMember, zip_members};

pub(crate) use self::{
    npy::dtype_code as npy_dtype_code,
    safetensors::{HeaderReader, dtype_code as safetensors_dtype_code},
};
