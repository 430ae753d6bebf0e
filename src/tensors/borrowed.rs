//! Tensors in the caller's memory.

use super::{Entry, EntryTables, Part, Store};
use crate::{DType, Element, Result, Tensor, error::invalid};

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
        let entry = Entry::new(name, dtype, shape).map_err(|error| error.with_tensor(name))?;
        if entry.bytes() != bytes.len() as u64 {
            let count = bytes.len() / dtype.size();
            return Err(
                invalid!("{count} values do not have the shape {shape:?}").with_tensor(name)
            );
        }
        // An empty slice may point anywhere, so it is replaced by one that is aligned for any dtype.
        let bytes = if bytes.is_empty() { bytemuck::cast_slice::<u64, _>(&[]) } else { bytes };
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Err(
                invalid!("the values of a {dtype} tensor are not aligned").with_tensor(name)
            );
        }
        Ok(Self { entry, store: Store::Borrowed(bytes) })
    }

    /// Takes the same values to be in column-major order, as in Fortran.
    pub fn column_major(mut self) -> Self {
        self.entry.encoding = self.entry.encoding.column_major(&self.entry.shape);
        self
    }

    pub(crate) fn vector<T: Element>(values: &'a [T]) -> Self {
        Self {
            entry: Entry::unchecked("", T::DTYPE, &[values.len()]),
            store: Store::Borrowed(bytemuck::cast_slice(values)),
        }
    }

    /// As an array, which has no name.
    pub(crate) fn into_part(self) -> Part<'a> {
        let entry = Entry { name: String::new(), ..self.entry };
        Part::anonymous("the array".into(), vec![self.store], [entry].into())
    }

    /// Some tensors as one checkpoint.
    pub(crate) fn checkpoint(
        name: String,
        tensors: Vec<Self>,
        tables: &mut EntryTables,
    ) -> Part<'a> {
        let mut entries = Vec::with_capacity(tensors.len());
        let mut stores = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            entries.push(Entry { store: stores.len(), ..tensor.entry });
            stores.push(tensor.store);
        }
        Part::anonymous(name, stores, tables.shared(entries.into()))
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
