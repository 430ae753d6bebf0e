//! What a header says of a stored tensor.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::encoding::Encoding;
use crate::{DType, Result, error::require};

/// More dimensions than NumPy allows.
const MAX_RANK: usize = 64;
/// Leaves room for every product of a size in bytes.
pub(crate) const MAX_VALUES: u64 = 1 << 56;

/// The texts that a checkpoint has beside its tensors.
pub(crate) type Metadata = Arc<BTreeMap<String, String>>;

/// What a format's reader finds before the data.
#[derive(Clone)]
pub(crate) struct Header {
    pub entries: Arc<[Entry]>,
    pub data_start: u64,
    pub metadata: Metadata,
}

/// One stored tensor.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: String,
    /// The dtype of its values once they are decoded.
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    /// Which of its part's stores has it.
    pub store: usize,
    /// Where it is, from the start of that store's data.
    pub offset: u64,
    pub tail: Option<Box<Tail>>,
}

/// The end of a tensor that has fewer rows than its base, which is read from the base.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tail {
    /// The number of values before it.
    pub start: u64,
    /// The tensor that has its values, at the same places.
    pub entry: Entry,
}

impl Entry {
    pub fn new(name: &str, dtype: DType, shape: &[usize]) -> Result<Self> {
        // Zeros are passed over, so that no part of the shape can overflow either.
        let count = shape.iter().try_fold(1u64, |count, &n| count.checked_mul(n.max(1) as u64));
        require!(shape.len() <= MAX_RANK, "a tensor has more than {MAX_RANK} dimensions");
        require!(
            count.is_some_and(|count| count <= MAX_VALUES),
            "the shape {shape:?} is too large"
        );
        Ok(Self::unchecked(name, dtype, shape))
    }

    /// For values that exist, and so have a possible shape.
    pub fn unchecked(name: &str, dtype: DType, shape: &[usize]) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.into(),
            encoding: Encoding::native(dtype),
            store: 0,
            offset: 0,
            tail: None,
        }
    }

    pub fn len(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }

    /// The bytes of one value as it is stored.
    pub fn stored_size(&self) -> usize {
        self.encoding.values.stored_size(self.dtype)
    }

    /// The bytes of all its values as they are stored.
    pub fn bytes(&self) -> u64 {
        self.len() * self.stored_size() as u64
    }

    /// Whether its bytes can be used as values of `dtype` in row-major order.
    pub fn is_plain(&self, dtype: DType) -> bool {
        !self.needs_conversion(dtype) && !self.encoding.is_column_major() && self.tail.is_none()
    }

    /// Whether each value must be rewritten to be one of `dtype`.
    pub fn needs_conversion(&self, dtype: DType) -> bool {
        self.dtype != dtype || !self.encoding.values.is_native()
    }

    /// Whether its values go on in the next byte after those of `earlier`.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.store == earlier.store && self.offset == earlier.offset + earlier.bytes()
    }
}

/// Checkpoints of one model have the same table of entries, so a thousand of them can share one.
#[derive(Default)]
pub(crate) struct EntryTables {
    known: HashSet<Arc<[Entry]>>,
}

impl EntryTables {
    /// The first table that was equal to this one.
    pub fn shared(&mut self, entries: Arc<[Entry]>) -> Arc<[Entry]> {
        if let Some(table) = self.known.get(&entries) {
            return table.clone();
        }
        self.known.insert(entries.clone());
        entries
    }
}
