//! What a header says of a stored tensor.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    encoding::{Encoding, StorageOrder, ValueEncoding},
    float8::Float8,
    low_rank::LowRank,
    scales::Scales,
    strided,
};
use crate::{DType, Result, error::require};

/// More dimensions than NumPy allows.
pub(super) const MAX_RANK: usize = 64;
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
    /// What its decoded values are multiplied by.
    pub scales: Option<Box<Scales>>,
    /// The dtype that it stands for, if it is quantized, of low rank, or replaces a tensor of a base.
    pub stands_for: Option<DType>,
    /// What its values are made of, if they are not stored.
    pub low_rank: Option<Arc<LowRank>>,
    pub tail: Option<Box<Tail>>,
    /// Whether its row lacks it, so that it is only there to line the rows up. Its values are 0.
    pub is_absent: bool,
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

    /// It is read as f32, which holds a code times its scale.
    pub(super) fn of_float8(name: &str, format: Float8, shape: &[usize]) -> Result<Self> {
        let mut entry = Self::new(name, DType::F32, shape)?;
        entry.encoding.values = ValueEncoding::Float8(format);
        Ok(entry)
    }

    /// It is read as f64, so that no change is lost beside its base.
    pub fn of_low_rank(
        name: &str,
        shape: &[usize],
        stands_for: DType,
        made: LowRank,
    ) -> Result<Self> {
        let plain = Self::new(name, DType::F64, shape)?;
        Ok(Self { stands_for: Some(stands_for), low_rank: Some(made.into()), ..plain })
    }

    /// The same tensor, in a part that has so many stores before those of its own.
    pub fn after_stores(&self, stores: usize) -> Self {
        let mut moved = Self { store: stores + self.store, ..self.clone() };
        if let Some(tail) = &mut moved.tail {
            tail.entry = tail.entry.after_stores(stores);
        }
        moved
    }

    /// The stored tensor that has most of its bytes, with that one's store.
    pub fn bulk(&self) -> Option<(usize, &Self)> {
        let Some(low_rank) = &self.low_rank else { return Some((self.store, self)) };
        let (store, entry) = low_rank.addend.as_ref()?.bulk()?;
        Some((self.store + store, entry))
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
            scales: None,
            stands_for: None,
            low_rank: None,
            tail: None,
            is_absent: false,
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
        match &self.low_rank {
            Some(low_rank) => low_rank.stored_bytes(),
            None => self.len() * self.stored_size() as u64,
        }
    }

    /// The bytes from its first stored value to the end of its last.
    pub fn spanned_bytes(&self) -> u64 {
        let StorageOrder::Strided(strides) = &self.encoding.order else { return self.bytes() };
        strided::span(&self.shape, strides).unwrap_or(0).saturating_mul(self.stored_size() as u64)
    }

    /// The dtype that a result has for it, if nothing asks for another.
    pub fn result_dtype(&self) -> DType {
        self.stands_for.unwrap_or(self.dtype)
    }

    /// Whether its bytes can be used as values of `dtype` in row-major order.
    pub fn is_plain(&self, dtype: DType) -> bool {
        !self.needs_conversion(dtype) && self.encoding.is_row_major() && self.tail.is_none()
    }

    /// Whether each value must be rewritten to be one of `dtype`.
    pub fn needs_conversion(&self, dtype: DType) -> bool {
        self.dtype != dtype || !self.encoding.values.is_native() || self.low_rank.is_some()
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
