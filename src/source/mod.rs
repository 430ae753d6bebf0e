//! Where inputs come from. A source knows its tensors; only a job knows what a row of it is.

mod borrowed;
mod equality;
pub(crate) mod fcv1;
mod file;
mod filling;
pub(crate) mod folder;
mod limits;
pub(crate) mod npy;
pub(crate) mod npz;
mod opening;
pub(crate) mod order;
mod part;
mod pickle;
mod reader;
mod safetensors;
mod selection;
mod transpose;
pub(crate) mod value_table;
mod view;

use std::{collections::BTreeMap, collections::HashSet, sync::Arc};

pub use borrowed::TensorRef;
pub(crate) use equality::are_same_files;
#[cfg(feature = "parquet")]
pub(crate) use file::FileStream;
pub(crate) use file::{InputFile, OpenFiles, read_text};
pub(crate) use folder::ModelFolder;
use itertools::Itertools;
pub(crate) use part::{Backing, Entry, MAX_VALUES, Part, Store, Unreadable};
pub(crate) use reader::{Block, Reader};
pub(crate) use selection::Selection;
pub(crate) use view::View;

pub(crate) use self::{
    npy::dtype_code as npy_dtype_code,
    safetensors::{HeaderReader, dtype_code as safetensors_dtype_code},
};
use crate::{DType, InputFormat, Result, table::TableSource};

/// The data of one input: files, streams, borrowed slices, numbers, or only a description.
#[derive(Debug, Clone)]
pub struct Source<'a>(pub(crate) Content<'a>);

#[derive(Debug, Clone)]
pub(crate) enum Content<'a> {
    Number(f64),
    /// What a job finds a CSV to be: a value for each row, to be matched to the stack's files.
    ValueTable(Arc<crate::table::csv::Sheet>),
    Table(TableSource),
    /// Columns of the first stack's table.
    Columns(Vec<String>),
    Tensors(Tensors<'a>),
}

#[derive(Debug, Clone)]
pub(crate) struct Tensors<'a> {
    pub parts: Arc<[Part<'a>]>,
    /// Whether tensors are matched by name. If not, each part is one array.
    pub are_named: bool,
    pub arrangement: Option<Arrangement>,
    pub metadata: Arc<BTreeMap<String, String>>,
    /// The names of the columns, if it was a table that has them.
    pub columns: Arc<[String]>,
    /// The format that its files were said to have, whatever their extensions.
    pub format: Option<InputFormat>,
}

impl<'a> Tensors<'a> {
    pub fn new(parts: Vec<Part<'a>>, are_named: bool, arrangement: Option<Arrangement>) -> Self {
        Self {
            parts: parts.into(),
            are_named,
            arrangement,
            metadata: Arc::default(),
            columns: Arc::default(),
            format: None,
        }
    }
}

/// What the rows of several arrays are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrangement {
    /// Each array is one row.
    Stack,
    /// Each array holds many rows, along its first axis.
    Concat,
}

impl<'a> Source<'a> {
    /// Says what the rows of `.npy` files are.
    pub fn arranged(mut self, arrangement: Arrangement) -> Self {
        if let Content::Tensors(tensors) = &mut self.0 {
            tensors.arrangement = Some(arrangement);
        }
        self
    }

    /// One number for every row and column.
    pub fn number(value: f64) -> Self {
        Self(Content::Number(value))
    }

    /// A copy of some numbers, one for each row or column.
    pub fn numbers(values: &[f64]) -> Self {
        Self::of_parts(vec![Part::of_numbers("the list", values)], false, None)
    }

    /// Describes `count` checkpoint files with these tensors. Its plans explain, but cannot run.
    pub fn described_checkpoints(
        count: usize,
        tensors: &[(&str, DType, &[usize])],
    ) -> Result<Self> {
        let entries = tensors.iter().map(|&(name, dtype, shape)| Entry::new(name, dtype, shape));
        Ok(Self::described(count, entries.try_collect()?, true, Some(Arrangement::Stack)))
    }

    /// Describes one `.npy` file. Its plans explain, but cannot run.
    pub fn described_array(dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self::described(1, vec![Entry::new("", dtype, shape)?], false, None))
    }

    /// Makes a described source one that is in memory.
    pub fn described_in_memory(mut self) -> Self {
        if let Content::Tensors(Tensors { parts, .. }) = &mut self.0
            && let [Part { backing: Backing::Described { is_in_memory, .. }, .. }] =
                Arc::make_mut(parts)
        {
            *is_in_memory = true;
        }
        self
    }

    /// Gives a described source the share of its values that are not 0, from 0 to 1. The default is 1.
    pub fn described_density(mut self, share: f64) -> Self {
        if let Content::Tensors(Tensors { parts, .. }) = &mut self.0
            && let [Part { backing: Backing::Described { density, .. }, .. }] = Arc::make_mut(parts)
        {
            *density = if share.is_nan() { 1.0 } else { share.clamp(0.0, 1.0) };
        }
        self
    }

    fn described(
        copies: usize,
        entries: Vec<Entry>,
        are_named: bool,
        arrangement: Option<Arrangement>,
    ) -> Self {
        let backing =
            Backing::Described { copies, is_in_memory: false, density: 1.0, is_sparse: false };
        Self::of_parts(
            vec![Part::new("the described source".into(), backing, entries.into())],
            are_named,
            arrangement,
        )
    }

    fn of_parts(parts: Vec<Part<'a>>, are_named: bool, arrangement: Option<Arrangement>) -> Self {
        Self(Content::Tensors(Tensors::new(parts, are_named, arrangement)))
    }
}

/// Checkpoints of one model have the same table of tensors, so a thousand of them share one.
fn shared(tables: &mut HashSet<Arc<[Entry]>>, entries: Arc<[Entry]>) -> Arc<[Entry]> {
    if let Some(table) = tables.get(&entries) {
        return table.clone();
    }
    tables.insert(entries.clone());
    entries
}

/// What a format's reader finds before the data.
#[derive(Clone)]
pub(crate) struct Header {
    entries: Arc<[Entry]>,
    data_start: u64,
    metadata: Arc<BTreeMap<String, String>>,
}
