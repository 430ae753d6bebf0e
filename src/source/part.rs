//! One file, or one borrowed checkpoint or array.

use std::sync::Arc;

use aggplan_planner::Location;

use super::file::InputFile;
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
}

#[derive(Debug, Clone)]
pub(crate) enum Backing<'a> {
    /// A file, and where its data starts.
    File(InputFile, u64),
    /// The bytes of each entry.
    Borrowed(Vec<&'a [u8]>),
    Owned(Arc<[Tensor]>),
    /// What a staging stored, and where its data starts.
    Spooled(Arc<Spool>, u64),
    Sparse(Arc<SparseSpool>),
    Described {
        copies: usize,
        is_in_memory: bool,
        density: f64,
        is_sparse: bool,
    },
}

/// One stored tensor.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// From the start of a file's data.
    pub offset: u64,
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
        Self { name, dtype, shape, offset: 0, is_big_endian: false, is_column_major: false }
    }

    pub fn len(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.len() * self.dtype.size() as u64
    }

    /// Whether its bytes can be used as values of `dtype` in row-major order.
    pub fn is_plain(&self, dtype: DType) -> bool {
        self.dtype == dtype && !self.is_big_endian && !self.is_column_major
    }
}

impl<'a> Part<'a> {
    pub fn new(name: String, backing: Backing<'a>, entries: Arc<[Entry]>) -> Self {
        Self { name, backing, entries }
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
        let entries =
            tensors.iter().map(|it| Entry::unchecked(it.name(), it.dtype(), it.shape())).collect();
        Self::new(name.into(), Backing::Owned(tensors), entries)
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
            Backing::Spooled(spool, _) => spool.location(),
            Backing::Sparse(stored) => stored.location(),
            Backing::File(..) | Backing::Described { is_in_memory: false, .. } => Location::Disk,
            _ => Location::Memory,
        }
    }

    /// The number of files or checkpoints that it stands for.
    pub fn copies(&self) -> u64 {
        if let Backing::Described { copies, .. } = self.backing { copies as u64 } else { 1 }
    }

    /// The bytes of an entry that is in memory.
    pub fn slice(&self, entry: usize) -> Option<&[u8]> {
        match &self.backing {
            Backing::Borrowed(slices) => Some(slices[entry]),
            Backing::Owned(tensors) => Some(tensors[entry].bytes()),
            Backing::Spooled(spool, start) => {
                Some(&spool.in_memory()?[(start + self.entries[entry].offset) as usize..])
            }
            Backing::File(..) | Backing::Sparse(_) | Backing::Described { .. } => None,
        }
    }

    /// About what it holds on the heap, without its shared entries and spools.
    pub fn heap_bytes(&self) -> u64 {
        let backing = match &self.backing {
            Backing::File(..) => self.name.len(),
            Backing::Borrowed(slices) => size_of_val(&slices[..]),
            Backing::Owned(tensors) => tensors.iter().map(|tensor| tensor.bytes().len()).sum(),
            Backing::Spooled(..) | Backing::Sparse(_) | Backing::Described { .. } => 0,
        };
        (256 + self.name.len() + backing) as u64 * self.copies()
    }
}
