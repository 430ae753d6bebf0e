//! One file, or one borrowed checkpoint or array.

use std::sync::Arc;

use aggplan_planner::Location;

use super::{ModelFolder, file::InputFile, npz::Member};
use crate::{
    DType, Result, Tensor,
    error::require,
    stage::{SparseSpool, Spool},
};

/// More dimensions than NumPy allows.
const MAX_RANK: usize = 64;
/// Leaves room for every product of a size in bytes.
pub(crate) const MAX_VALUES: u64 = 1 << 56;

#[derive(Debug, Clone)]
pub(crate) struct Part<'a> {
    pub name: String,
    pub backing: Backing<'a>,
    pub entries: Arc<[Entry]>,
    /// The model folder that it is.
    pub folder: Option<Arc<ModelFolder>>,
    /// Arrays that are read by position, and whose checksums a run verifies first.
    pub unverified: Arc<[Arc<Member>]>,
    /// If it is an array of keys that are positions, the texts at those.
    pub key_texts: Option<Arc<[String]>>,
    pub unreadable: Arc<[Unreadable]>,
}

/// An array that holds no numbers. A job that does not exclude it is refused.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub name: String,
    pub problem: String,
}

#[derive(Debug, Clone)]
pub(crate) enum Backing<'a> {
    /// Where the bytes of its entries are.
    Stored(Vec<Store<'a>>),
    Sparse(Arc<SparseSpool>),
    Described {
        copies: usize,
        is_in_memory: bool,
        density: f64,
        is_sparse: bool,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Store<'a> {
    /// A file, and where its data starts.
    File(Arc<InputFile>, u64),
    /// A compressed array, and the length of its header. A job inflates it before anything reads it.
    Deflated(Arc<Member>, u64),
    /// What a staging stored, and where its data starts.
    Spool(Arc<Spool>, u64),
    Borrowed(&'a [u8]),
    /// One of some tensors.
    Owned(Arc<[Tensor]>, usize),
}

impl Store<'_> {
    pub fn in_memory(&self) -> Option<&[u8]> {
        match self {
            Self::File(..) | Self::Deflated(..) => None,
            Self::Spool(spool, start) => Some(&spool.in_memory()?[*start as usize..]),
            Self::Borrowed(bytes) => Some(bytes),
            Self::Owned(tensors, at) => Some(tensors[*at].bytes()),
        }
    }
}

impl Backing<'_> {
    pub fn spooled(spool: &Arc<Spool>, start: u64) -> Self {
        Self::Stored(vec![Store::Spool(spool.clone(), start)])
    }
}

/// One stored tensor.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Entry {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Which of its part's stores has it, and where from the start of that one's data.
    pub store: usize,
    pub offset: u64,
    /// If it has only so many values of its own, the tensor that has the rest at the same places.
    pub tail: Option<Box<(u64, Entry)>>,
    pub is_big_endian: bool,
    pub is_column_major: bool,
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
        let (name, shape) = (name.into(), shape.into());
        Self {
            name,
            dtype,
            shape,
            store: 0,
            offset: 0,
            tail: None,
            is_big_endian: false,
            is_column_major: false,
        }
    }

    pub fn len(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.len() * self.dtype.size() as u64
    }

    /// Whether its bytes can be used as values of `dtype` in row-major order.
    pub fn is_plain(&self, dtype: DType) -> bool {
        !self.needs_conversion(dtype) && !self.is_column_major && self.tail.is_none()
    }

    /// Whether each value must be rewritten to be one of `dtype`. A true `bool` may be stored as any byte but 0.
    pub fn needs_conversion(&self, dtype: DType) -> bool {
        self.dtype != dtype || self.is_big_endian || self.dtype == DType::Bool
    }

    /// Whether its values go on in the next byte after those of `earlier`.
    pub fn follows(&self, earlier: &Self) -> bool {
        (self.store, self.offset) == (earlier.store, earlier.offset + earlier.bytes())
    }
}

impl<'a> Part<'a> {
    pub fn new(name: String, backing: Backing<'a>, entries: Arc<[Entry]>) -> Self {
        Self {
            name,
            backing,
            entries,
            folder: None,
            unverified: Arc::default(),
            key_texts: None,
            unreadable: Arc::default(),
        }
    }

    pub fn stores(&self) -> &[Store<'a>] {
        if let Backing::Stored(stores) = &self.backing { stores } else { &[] }
    }

    /// Whether it is one tensor without a name.
    pub fn is_array(&self) -> bool {
        matches!(&self.entries[..], [only] if only.name.is_empty())
    }

    /// Whether another process could read it.
    pub fn is_shared(&self) -> bool {
        self.location() == Location::Disk
            && self.sparse_size().is_none()
            && self.stores().iter().all(|store| matches!(store, Store::File(..)))
    }

    /// Its stores up to the last that is a file.
    pub fn file_count(&self) -> usize {
        self.stores()
            .iter()
            .rposition(|store| matches!(store, Store::File(..)))
            .map_or(0, |last| last + 1)
    }

    /// Small whole numbers are held as integers, so that a weighted sum of integers stays exact.
    pub fn of_numbers(name: &str, values: &[f64]) -> Self {
        let shape = [values.len()];
        let tensor = if values.iter().all(|&value| f64::from(value as i32) == value) {
            Tensor::new(&shape, &values.iter().map(|&value| value as i64).collect::<Vec<_>>())
        } else {
            Tensor::new(&shape, values)
        };
        let tensor = tensor.expect("the shape is the length");
        Self::of_tensors(name, [tensor].into())
    }

    pub fn of_tensors(name: &str, tensors: Arc<[Tensor]>) -> Self {
        let entries = tensors
            .iter()
            .enumerate()
            .map(|(store, it)| Entry {
                store,
                ..Entry::unchecked(it.name(), it.dtype(), it.shape())
            })
            .collect();
        Self::new(
            name.into(),
            Backing::Stored(
                (0..tensors.len()).map(|at| Store::Owned(tensors.clone(), at)).collect(),
            ),
            entries,
        )
    }

    /// If it is stored sparse, its values and the most of one row.
    pub fn sparse_size(&self) -> Option<(u64, u64)> {
        match (&self.backing, &self.entries[0].shape[..]) {
            (Backing::Sparse(stored), _) => Some((stored.entries, stored.longest)),
            (Backing::Described { is_sparse: true, density, .. }, &[rows, width]) => {
                let usual = density * width as f64;
                Some((
                    (usual * rows as f64).round() as u64,
                    (4 * usual as u64 + 16).min(width as u64),
                ))
            }
            _ => None,
        }
    }

    pub fn location(&self) -> Location {
        match &self.backing {
            Backing::Sparse(stored) => stored.location(),
            Backing::Stored(stores) if stores.iter().any(|store| store.in_memory().is_none()) => {
                Location::Disk
            }
            Backing::Described { is_in_memory: false, .. } => Location::Disk,
            _ => Location::Memory,
        }
    }

    /// The number of files or checkpoints that it stands for.
    pub fn copies(&self) -> u64 {
        if let Backing::Described { copies, .. } = self.backing { copies as u64 } else { 1 }
    }

    /// The bytes of an entry that is in memory.
    pub fn slice(&self, entry: &Entry) -> Option<&[u8]> {
        Some(&self.stores().get(entry.store)?.in_memory()?[entry.offset as usize..])
    }

    /// About what it holds on the heap, without its shared entries and spools.
    pub fn heap_bytes(&self) -> u64 {
        let stores = self.stores().iter().map(|store| {
            size_of_val(store)
                + match store {
                    Store::File(..) => self.name.len(),
                    Store::Owned(tensors, at) => tensors[*at].bytes().len(),
                    _ => 0,
                }
        });
        let members = self.unverified.iter().map(|it| size_of::<Member>() + 48 + it.name.len());
        (224 + self.name.len() + stores.chain(members).sum::<usize>()) as u64 * self.copies()
    }
}
