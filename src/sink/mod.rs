//! Where outputs go. Every sink is written by position, so any sweep can stream into it. Text, and rows
//! whose number is not known, go through a spool for that.

mod commit;
mod csv;
mod folder;
mod headers;
mod npz;
mod overwriting;
mod pending;
mod replaceable;
pub(crate) mod temporary;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use aggplan_planner::{Kind, OutputStatistics};
pub(crate) use commit::commit_all;
pub(crate) use folder::Companions;
use folder::PendingFolder;
use itertools::Itertools;
pub(crate) use overwriting::{InputPaths, check_spares_rows};
pub(crate) use pending::{Pending, PendingFile, check_distinct};
pub(crate) use replaceable::check_replaceable;
pub(crate) use writer::Writer;

use crate::{DType, Result, error::require, layout::Layout, stage::Keys, storage::Spool};

/// What a key is taken to have until the keys have been read.
const ASSUMED_KEY_BYTES: u64 = 32;
/// How many values of a tensor that the job leaves out are copied into an output at a time.
pub(crate) const COPIED_VALUES_AT_ONCE: u64 = 1 << 14;
/// Those may be held as they are read, as f64 and as they are written.
const COPYING_BYTES: u64 = 28 * COPIED_VALUES_AT_ONCE;

/// Where an output goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sink(Target, Charge);

/// Whose memory the values of a sink take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Charge {
    Budget,
    Caller,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Target {
    File(PathBuf),
    Folder(PathBuf),
    /// The first so many values of each tensor.
    Memory(u64),
}

impl Sink {
    /// A `.safetensors`, `.npy`, `.npz`, `.fcv1`, `.csv` or `.tsv` file. It replaces an existing one only when the run succeeds.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Target::File(path.into()), Charge::Budget)
    }

    /// A model folder, with the subfolders and the other files of the input `base` or else of the first row.
    /// It appears whole or not at all, and replaces only a folder that holds nothing but a model.
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self(Target::Folder(path.into()), Charge::Budget)
    }

    /// The run's [`Outputs`](crate::Outputs). The output counts against the budget.
    pub fn memory() -> Self {
        Self(Target::Memory(u64::MAX), Charge::Budget)
    }

    /// Like [`memory`](Self::memory), but the values are held beside the budget.
    pub fn memory_beside_budget() -> Self {
        Self(Target::Memory(u64::MAX), Charge::Caller)
    }

    /// Like [`memory`](Self::memory), but a tensor with more values is cut to a vector of its first
    /// `values`. It shows a result that is larger than the budget.
    pub fn head(values: usize) -> Self {
        Self(Target::Memory(values as u64), Charge::Budget)
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Target::File(path) | Target::Folder(path) = &self.0 { Some(path) } else { None }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self.0, Target::Folder(_))
    }

    pub(crate) fn pending(&self) -> Result<Option<Pending>> {
        Ok(match &self.0 {
            Target::File(path) => Some(Pending::File(PendingFile::create(path)?)),
            Target::Folder(path) => Some(Pending::Folder(PendingFolder::create(path)?)),
            Target::Memory(_) => None,
        })
    }
}

/// The tensors of one output, and its sinks.
#[derive(Clone)]
pub(crate) struct OutputLayout {
    pub name: String,
    pub layout: Arc<Layout>,
    /// The length of a first axis that each tensor gets, for the rows or the groups of the output.
    pub rows: Option<u64>,
    /// Whether those rows are an estimate until the job ends.
    pub is_open_ended: bool,
    pub kind: Kind,
    /// Whether its last bands are the tensors that the job leaves out.
    pub has_copies: bool,
    pub companions: Option<Companions>,
    /// Tensors that are written as copies of others.
    pub tied: Vec<TiedCopy>,
    pub shard_bytes: Option<u64>,
    /// Whether its groups have keys, and those once they have been read.
    pub is_keyed: bool,
    pub keys: Option<Arc<Keys>>,
    /// For each band.
    pub dtypes: Vec<DType>,
    pub sinks: Vec<Sink>,
}

/// Two segments of an output that are one tensor.
#[derive(Clone, Copy)]
pub(crate) struct TiedCopy {
    pub source: usize,
    pub copy: usize,
}

impl OutputLayout {
    /// Makes the second tensor of each pair a copy of the first, where it has both.
    pub fn with_ties<'n>(mut self, pairs: impl Iterator<Item = (&'n str, &'n str)>) -> Self {
        for (source, copy) in pairs {
            let place = |name| self.layout.segments.iter().position(|it| it.name == name);
            if let (Some(source), Some(copy)) = (place(source), place(copy))
                && self.dtype(source) == self.dtype(copy)
                && self.shape(source) == self.shape(copy)
            {
                self.tied.push(TiedCopy { source, copy });
            }
        }
        self
    }

    /// Refuses a sink whose format cannot hold the output.
    pub fn checked(self) -> Result<Self> {
        let in_memory = self.sinks.iter().filter(|sink| sink.path().is_none()).count();
        require!(in_memory <= 1, "the output `{}` is sent to memory twice", self.name);
        for sink in &self.sinks {
            match &sink.0 {
                Target::File(path) => drop(headers::header(path, &self)?),
                Target::Folder(path) => require!(
                    self.layout.is_checkpoint,
                    "{}: only a result of checkpoints can be a model folder",
                    path.display()
                ),
                Target::Memory(_) => {}
            }
        }
        Ok(self)
    }

    /// What the user should know of how it is written.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.oversized_tensor().into_iter()
    }

    fn oversized_tensor(&self) -> Option<String> {
        let most = self.shard_bytes.filter(|_| self.sinks.iter().any(Sink::is_folder))?;
        let segment = (0..self.layout.segments.len())
            .find(|&segment| self.bytes(segment, u64::MAX) >= most)?;
        Some(format!(
            "the tensor {:?} does not fit --shard-size, so its file is larger",
            self.layout.segments[segment].name
        ))
    }

    fn needs_spool(&self) -> bool {
        let is_sequential = |sink: &Sink| matches!(&sink.0, Target::File(path) if csv::delimiter(path).is_some() || npz::is_npz(path));
        self.is_open_ended || self.sinks.iter().any(is_sequential)
    }

    fn spool_room(&self) -> u64 {
        self.bytes(0, u64::MAX).min(2 * Spool::BUFFER_BYTES)
    }

    /// Its lines as a table, and the values of each.
    fn table_shape(&self) -> (u64, u64) {
        let len = self.layout.segments[0].len;
        if self.kind == Kind::Scalar { (len, 1) } else { (self.rows.unwrap_or(1), len) }
    }

    /// The groups that its first `most` values reach into.
    fn groups_within(&self, most: u64) -> u64 {
        let (lines, width) = self.table_shape();
        lines.min(most.div_ceil(width.max(1)))
    }

    fn dtype(&self, segment: usize) -> DType {
        self.dtypes[self.layout.segments[segment].band]
    }

    fn shape(&self, segment: usize) -> Vec<usize> {
        let rows = self.rows.map(|rows| rows as usize);
        rows.into_iter().chain(self.layout.segments[segment].shape.iter().copied()).collect()
    }

    fn len(&self, segment: usize) -> u64 {
        self.rows.unwrap_or(1) * self.layout.segments[segment].len
    }

    /// The bytes of a tensor's first `most` values.
    fn bytes(&self, segment: usize, most: u64) -> u64 {
        self.len(segment).min(most) * self.dtype(segment).size() as u64
    }

    /// What its sinks hold while the job runs, headers included.
    pub fn resident_bytes(&self) -> u64 {
        let each = self.sinks.iter().cartesian_product(self.layout.segments.iter().enumerate());
        let bytes = each.map(|(sink, (index, segment))| {
            let described = (segment.name.len() + 16 * segment.shape.len()) as u64;
            match sink.0 {
                Target::Memory(_) if sink.1 == Charge::Caller => described + 288,
                Target::Memory(most) => self.bytes(index, most) + described + 288,
                // A header grows by doubling.
                Target::File(_) => 2 * (described + 80),
                Target::Folder(_) => 6 * (described + 80),
            }
        });
        let metadata =
            self.layout.metadata.iter().map(|(key, value)| 4 * (key.len() + value.len()) as u64);
        let (text_bytes, fields) = self.keys.as_ref().map_or((ASSUMED_KEY_BYTES, 1), |keys| {
            (keys.texts.len().div_ceil(keys.count), keys.names.len() as u64)
        });
        let keys = self.sinks.iter().filter(|_| self.is_keyed).map(|sink| match sink.0 {
            // Each is held as a vector while the tensors are made.
            Target::Memory(most) if sink.1 == Charge::Budget => {
                self.groups_within(most) * (2 * text_bytes + 32 * fields) + Spool::BUFFER_BYTES
            }
            _ => 0,
        });
        let spool = self.needs_spool().then(|| self.spool_room() + 4 * Spool::BUFFER_BYTES);
        bytes
            .chain(metadata)
            .chain(keys)
            .chain(spool)
            .chain(self.has_copies.then_some(COPYING_BYTES))
            .fold(0, u64::saturating_add)
    }

    pub fn statistics(&self, bands: &[usize]) -> OutputStatistics {
        let segments = bands.iter().flat_map(|&band| self.layout.bands[band].segments.clone());
        let mut places = self.sinks.iter().map(|sink| match &sink.0 {
            Target::File(path) | Target::Folder(path) => path.display().to_string(),
            Target::Memory(u64::MAX) => "memory".into(),
            Target::Memory(_) => "a preview".into(),
        });
        OutputStatistics {
            summary: places.join(" and ")
                + if self.has_copies { ", and then the tensors that are left out" } else { "" },
            bytes: segments.map(|segment| self.bytes(segment, u64::MAX)).sum(),
            files: self.sinks.iter().filter_map(Sink::path).count() as u64,
        }
    }
}
