//! Sources in memory.

use std::{collections::HashSet, sync::Arc};

use super::{Arrangement, Backing, Content, Entry, Part, Source, Store, shared};
use crate::{
    DType, Element, FrameColumn, Result, Tensor,
    error::require,
    table::{
        Frame, SparseArrays, Table, TableSource,
        frame::{ColumnKind, Loader},
    },
};

/// A tensor in memory: borrowed, or a [`Tensor`] that was given away.
#[derive(Debug, Clone)]
pub struct TensorRef<'a> {
    pub(crate) entry: Entry,
    store: Store<'a>,
}

impl<'a> TensorRef<'a> {
    /// Borrows `values` in row-major order.
    pub fn new<T: Element>(name: &str, shape: &[usize], values: &'a [T]) -> Result<Self> {
        Self::of_bytes(name, T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Borrows numbers in row-major order and the machine's byte order, which must be aligned.
    pub fn of_bytes(name: &str, dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self> {
        let (entry, size) = (Entry::new(name, dtype, shape)?, dtype.size());
        require!(
            entry.bytes() == bytes.len() as u64,
            "{} values do not have the shape {shape:?}",
            bytes.len() / size
        );
        require!(
            bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(size),
            "the values of a {dtype} tensor are not aligned"
        );
        Ok(Self {
            entry,
            store: Store::Borrowed(if bytes.is_empty() {
                bytemuck::cast_slice::<u64, _>(&[])
            } else {
                bytes
            }),
        })
    }

    /// Takes the same values to be in column-major order, as in Fortran.
    pub fn column_major(mut self) -> Self {
        self.entry.is_column_major =
            self.entry.shape.iter().filter(|&&length| length > 1).count() > 1;
        self
    }

    fn vector<T: Element>(values: &'a [T]) -> Self {
        Self {
            entry: Entry::unchecked("", T::DTYPE, &[values.len()]),
            store: Store::Borrowed(bytemuck::cast_slice(values)),
        }
    }

    fn into_part(self) -> Part<'a> {
        let entry = Entry { name: String::new(), ..self.entry };
        Part::new("the array".into(), Backing::Stored(vec![self.store]), [entry].into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.store.in_memory().expect("it is borrowed or owned")
    }
}

impl<'a> From<&'a Tensor> for TensorRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self {
            entry: Entry::unchecked(tensor.name(), tensor.dtype(), tensor.shape()),
            store: Store::Borrowed(tensor.bytes()),
        }
    }
}

impl From<Tensor> for TensorRef<'_> {
    fn from(tensor: Tensor) -> Self {
        Self { entry: TensorRef::from(&tensor).entry, store: Store::Owned([tensor].into(), 0) }
    }
}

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
        let mut tables = HashSet::new();
        let parts = rows.into_iter().enumerate().map(|(index, row)| {
            let tensors = row.into_iter().map(Into::into).enumerate();
            let (entries, stores): (Vec<_>, _) =
                tensors.map(|(store, it)| (Entry { store, ..it.entry }, it.store)).unzip();
            Part::new(
                format!("row {index}"),
                Backing::Stored(stores),
                shared(&mut tables, entries.into()),
            )
        });
        let parts: Vec<_> = parts.collect();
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
        SparseArrays::in_memory(width as u64, [starts, columns, values]).map(Self::of_table)
    }

    pub(crate) fn of_table(table: impl Table + 'static) -> Self {
        Self(Content::Table(TableSource::Open(Arc::new(table), Default::default())))
    }
}
