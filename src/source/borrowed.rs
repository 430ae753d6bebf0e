//! Sources in memory.

use std::sync::Arc;

use super::{
    Arrangement, Content, Source,
    table::{TableData, TableSource},
};
use crate::{
    Element, FrameColumn, Result, Tensor,
    table::{
        Frame, SparseArrays, Table,
        frame::{ColumnKind, Loader},
    },
    tensors::{EntryTables, Part, TensorRef},
};

/// One array. As a stack, its rows lie along the first axis.
impl<'a> From<TensorRef<'a>> for Source<'a> {
    fn from(array: TensorRef<'a>) -> Self {
        Self::of_parts(vec![array.into_part()], false, None)
    }
}

impl<'a> Source<'a> {
    /// Borrows a row-major array. As a stack, its rows lie along the first axis.
    pub fn array<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        TensorRef::new("", shape, values).map(Self::from)
    }

    /// Borrows a slice for each row. Results keep their dtype, as those of checkpoints do.
    pub fn rows<T: Element, R: AsRef<[T]> + ?Sized + 'a>(
        rows: impl IntoIterator<Item = &'a R>,
    ) -> Self {
        Self::checkpoints(rows.into_iter().map(|row| [TensorRef::vector(row.as_ref())]))
    }

    /// Borrows the named tensors of each row, or one array without a name for each.
    pub fn checkpoints<T: Into<TensorRef<'a>>>(
        rows: impl IntoIterator<Item = impl IntoIterator<Item = T>>,
    ) -> Self {
        let mut tables = EntryTables::default();
        let mut parts = Vec::new();
        for (index, row) in rows.into_iter().enumerate() {
            let tensors = row.into_iter().map(Into::into).collect();
            parts.push(TensorRef::checkpoint(format!("row {index}"), tensors, &mut tables));
        }
        let are_named = parts.iter().any(|part| !part.is_array());
        Self::of_parts(parts, are_named, Some(Arrangement::Stack))
    }

    /// Takes over one checkpoint, or one array if it is a single tensor without a name.
    pub fn tensors(tensors: impl Into<Arc<[Tensor]>>) -> Self {
        let part = Part::of_tensors("the tensors", tensors.into());
        let are_named = !part.is_array();
        Self::of_parts(vec![part], are_named, are_named.then_some(Arrangement::Stack))
    }

    /// A table of these columns. Messages call it `name`.
    pub fn frame(name: &str, columns: impl IntoIterator<Item = FrameColumn>) -> Result<Self> {
        Frame::of_columns(name, columns.into_iter().collect()).map(Self::of_table)
    }

    /// A table of about so many rows, whose columns are loaded once a job reads them.
    #[doc(hidden)]
    pub fn lazy_frame(
        name: &str,
        columns: Vec<(String, ColumnKind)>,
        rows: u64,
        loader: Arc<dyn Loader>,
    ) -> Self {
        Self::of_table(Frame::new(name, columns, rows, loader))
    }

    /// Keys that are text. Each of the integer `codes` is a position in `texts`, and any other is null.
    #[doc(hidden)]
    pub fn coded_keys(codes: TensorRef<'a>, texts: Vec<String>) -> Self {
        let part = Part { key_texts: Some(texts.into()), ..codes.into_part() };
        Self::of_parts(vec![part], false, None)
    }

    /// A sparse matrix of so many columns, as compressed rows: where each row starts and the last one ends,
    /// and the column and the value of each entry. Entries in the same place are added.
    pub fn sparse_rows(
        width: usize,
        starts: TensorRef<'static>,
        columns: TensorRef<'static>,
        values: TensorRef<'static>,
    ) -> Result<Self> {
        SparseArrays::in_memory(width as u64, starts, columns, values).map(Self::of_table)
    }

    pub(crate) fn of_table(table: impl Table + 'static) -> Self {
        Self::of(Content::Table(TableSource::new(TableData::Open(Arc::new(table)))))
    }
}
