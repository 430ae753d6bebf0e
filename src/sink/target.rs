//! The places that an output can go to.

use std::path::{Path, PathBuf};

/// Where an output goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sink {
    pub(super) target: Target,
    pub(super) charge: Charge,
}

/// Whose memory the values of a sink take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Charge {
    Budget,
    Caller,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Target {
    File(PathBuf),
    Folder(PathBuf),
    Memory {
        /// How many values of each tensor are kept, if not all.
        head: Option<u64>,
    },
}

/// The format of an output file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileFormat {
    Safetensors,
    Fcv1,
    Npy,
    Npz,
    PyTorch,
    Parquet,
    Text { delimiter: u8 },
}

impl FileFormat {
    /// The one that an extension tells, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_string_lossy().to_lowercase() {
            "safetensors" => Some(Self::Safetensors),
            "fcv1" => Some(Self::Fcv1),
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "pt" | "pth" | "bin" => Some(Self::PyTorch),
            "parquet" | "pq" => Some(Self::Parquet),
            "csv" => Some(Self::Text { delimiter: b',' }),
            "tsv" => Some(Self::Text { delimiter: b'\t' }),
            _ => None,
        }
    }

    /// Whether it must be written from start to end, once all values are there.
    pub fn is_sequential(self) -> bool {
        matches!(self, Self::Npz | Self::PyTorch | Self::Parquet | Self::Text { .. })
    }
}

impl Sink {
    /// A `.safetensors`, `.npy`, `.npz`, `.pt`, `.fcv1`, `.parquet`, `.csv` or `.tsv` file.
    /// It replaces an existing one only when the run succeeds.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { target: Target::File(path.into()), charge: Charge::Budget }
    }

    /// A model folder, with the subfolders and the other files of the input `base` or else of the first row.
    /// It appears whole or not at all, and replaces only a folder that holds nothing but a model.
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self { target: Target::Folder(path.into()), charge: Charge::Budget }
    }

    /// The run's [`Outputs`](crate::Outputs). The output counts against the budget.
    pub fn memory() -> Self {
        Self { target: Target::Memory { head: None }, charge: Charge::Budget }
    }

    /// Like [`memory`](Self::memory), but the values are held beside the budget.
    pub fn memory_beside_budget() -> Self {
        Self { target: Target::Memory { head: None }, charge: Charge::Caller }
    }

    /// Like [`memory`](Self::memory), but a tensor with more values is cut to a vector of its first
    /// `values`. It shows a result that is larger than the budget.
    pub fn head(values: usize) -> Self {
        Self { target: Target::Memory { head: Some(values as u64) }, charge: Charge::Budget }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Target::File(path) | Target::Folder(path) = &self.target { Some(path) } else { None }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self.target, Target::Folder(_))
    }
}
