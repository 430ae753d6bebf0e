//! What one output consists of, and what writing it takes.

use std::sync::Arc;

use aggplan_aggregators::Unrepresentable;
use aggplan_planner::{Kind, OutputStatistics};
use itertools::Itertools;

use super::{
    Companions, parquet,
    target::{Charge, FileFormat, Sink, Target},
};
use crate::{
    DType, Diagnostic, Error,
    error::{JobOption, diagnostic},
    layout::{Layout, Segment},
    outputs::List,
    stage::Keys,
    storage::Spool,
    table::KeyWidth,
    tensors::Entry,
};

/// What a key is taken to have until the keys have been read.
const ASSUMED_KEY_BYTES: u64 = 32;
/// How many values of a tensor that the job leaves out are copied into an output at a time.
pub(crate) const COPIED_VALUES_AT_ONCE: u64 = 1 << 14;
/// Those may be held as they are read, as f64 and as they are written.
pub(crate) const COPYING_BYTES: u64 = 28 * COPIED_VALUES_AT_ONCE;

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
    /// If it has one number for each tensor, its table has a line for each, with values of these titles.
    pub tensor_titles: Option<Arc<[String]>>,
    /// Whether its last bands are the tensors that the job leaves out.
    pub has_copies: bool,
    /// Whether its values only go to a temporary file, from which the output itself is made.
    pub is_interim: bool,
    pub companions: Arc<Companions>,
    /// Tensors that are written as copies of others.
    pub tied: Vec<TiedCopy>,
    pub shard_bytes: Option<u64>,
    /// Whether its groups have keys, and those once they have been read.
    pub is_keyed: bool,
    pub keys: Option<Arc<Keys>>,
    /// For each of their fields, if they are columns of a table.
    #[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "only Parquet needs it"))]
    pub key_widths: Arc<[Option<KeyWidth>]>,
    /// The list, if it or each of its groups has a line for each number of one.
    pub list: Option<Arc<List>>,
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

    /// What the user should know of how it is written.
    pub fn warning(&self) -> Option<Diagnostic> {
        let most = self.shard_bytes?;
        if self.is_interim || !self.sinks.iter().any(Sink::is_folder) {
            return None;
        }
        let segment = self.segments().find(|&segment| self.bytes(segment) >= most)?;
        Some(diagnostic!(
            format!("the tensor {:?} does not fit ", self.layout.segments[segment].name),
            JobOption::ShardSize,
            ", so its file is larger"
        ))
    }

    /// The error for a value that is copied to this place, and does not fit the dtype.
    pub fn overflow(&self, place: Diagnostic, unfit: Unrepresentable) -> Error {
        let name = format!("`{}`", self.name);
        let problem = format!(": {unfit}; choose a wider ");
        Error::Overflow(diagnostic!(name, place, problem, JobOption::Dtype))
    }

    /// Those of its files.
    fn formats(&self) -> impl Iterator<Item = FileFormat> {
        self.sinks.iter().filter_map(|sink| match &sink.target {
            Target::File(path) => FileFormat::of_path(path),
            _ => None,
        })
    }

    pub(super) fn needs_spool(&self) -> bool {
        self.is_open_ended || self.is_interim || self.formats().any(FileFormat::is_sequential)
    }

    pub(super) fn spool_room(&self) -> u64 {
        self.bytes(0).min(2 * Spool::BUFFER_BYTES)
    }

    /// Its lines as a table.
    pub(super) fn table_lines(&self) -> u64 {
        if self.tensor_titles.is_some() {
            return self.layout.segments.len() as u64;
        }
        if self.kind == Kind::Scalar { self.layout.segments[0].len } else { self.rows.unwrap_or(1) }
    }

    /// The values of each of those lines.
    pub(super) fn table_width(&self) -> u64 {
        if let Some(titles) = &self.tensor_titles {
            return titles.len() as u64;
        }
        if self.kind == Kind::Scalar { 1 } else { self.layout.segments[0].len }
    }

    /// The header of its table: the names of the keys and of any list, and then those of the columns.
    pub(super) fn titles(&self) -> Box<dyn Iterator<Item = String> + '_> {
        if let Some(titles) = &self.tensor_titles {
            return Box::new(["tensor".into()].into_iter().chain(titles.iter().cloned()));
        }
        let width = self.table_width();
        let columns = (0..width).map(move |at| match self.layout.columns.get(at as usize) {
            Some(name) => name.clone(),
            None if self.kind.has_columns() => at.to_string(),
            None if width == 1 => self.name.clone(),
            None => format!("{}[{at}]", self.name),
        });
        let keys = self.keys.iter().flat_map(|keys| keys.names.iter().cloned());
        Box::new(keys.chain(self.list.iter().map(|list| list.name.clone())).chain(columns))
    }

    /// The groups that a sink in memory has values of.
    pub(super) fn kept_groups(&self, head: Option<u64>) -> u64 {
        let lines = match head {
            Some(values) => self.table_lines().min(values.div_ceil(self.table_width().max(1))),
            None => self.table_lines(),
        };
        lines.div_ceil(self.lines_of_group())
    }

    /// The lines of a table that have the same key.
    pub(super) fn lines_of_group(&self) -> u64 {
        self.list.as_ref().map_or(1, |list| list.numbers.len() as u64)
    }

    pub(super) fn segments(&self) -> std::ops::Range<usize> {
        0..self.layout.segments.len()
    }

    /// Its segments in the order that the first input has its tensors in.
    pub(super) fn segments_as_given(&self) -> impl Iterator<Item = usize> {
        self.segments().sorted_by_key(|&segment| self.layout.segments[segment].position)
    }

    /// An array has no name, so in a file it has that of the output.
    pub(super) fn tensor_name(&self, segment: usize) -> &str {
        match &self.layout.segments[..] {
            [only] if only.name.is_empty() => &self.name,
            segments => &segments[segment].name,
        }
    }

    pub(super) fn dtype(&self, segment: usize) -> DType {
        self.dtypes[self.layout.segments[segment].band]
    }

    pub(super) fn shape(&self, segment: usize) -> Vec<usize> {
        let groups = self.list.as_ref().and_then(|list| list.groups);
        let first_axes = match (self.rows, groups) {
            (Some(rows), Some(groups)) => [Some(groups), Some(rows / groups)],
            (rows, _) => [rows, None],
        };
        let first_axes = first_axes.into_iter().flatten().map(|length| length as usize);
        first_axes.chain(self.layout.segments[segment].shape.iter().copied()).collect()
    }

    pub(super) fn len(&self, segment: usize) -> u64 {
        self.rows.unwrap_or(1) * self.layout.segments[segment].len
    }

    pub(super) fn bytes(&self, segment: usize) -> u64 {
        self.kept_bytes(segment, None)
    }

    /// The bytes of a tensor that a sink in memory keeps.
    pub(super) fn kept_bytes(&self, segment: usize, head: Option<u64>) -> u64 {
        let all = self.len(segment);
        head.map_or(all, |values| values.min(all)) * self.dtype(segment).size() as u64
    }

    /// Its tensors as they lie in a spool, one after the other.
    pub fn entries(&self) -> Vec<Entry> {
        let mut offset = 0;
        let entry = |segment: usize| {
            let name = &self.layout.segments[segment].name;
            let stored = Entry::unchecked(name, self.dtype(segment), &[self.len(segment) as usize]);
            let entry = Entry { offset, ..stored };
            offset += self.bytes(segment);
            entry
        };
        self.segments().map(entry).collect()
    }

    pub fn total_bytes(&self) -> u64 {
        self.segments().map(|segment| self.bytes(segment)).sum()
    }

    pub fn file_count(&self) -> u64 {
        self.sinks.iter().filter_map(Sink::path).count() as u64
    }

    /// What its sinks hold while the job runs, headers included.
    pub fn resident_bytes(&self) -> u64 {
        let metadata = self.layout.metadata.iter();
        let mut bytes: u64 =
            metadata.map(|(key, value)| 4 * (key.len() + value.len()) as u64).sum();
        let titles = self.tensor_titles.iter().flat_map(|titles| titles.iter());
        bytes += titles.map(|title| (size_of::<String>() + title.len()) as u64).sum::<u64>();
        if self.needs_spool() {
            bytes += self.spool_room() + 4 * Spool::BUFFER_BYTES;
        }
        if self.is_interim {
            return bytes;
        }
        if self.has_copies {
            bytes += COPYING_BYTES;
        }
        if self.formats().contains(&FileFormat::Parquet) {
            bytes += parquet::working_bytes(self);
        }
        bytes += self.companions.heap_bytes();
        for sink in &self.sinks {
            bytes = bytes.saturating_add(self.resident_key_bytes(sink));
            for segment in self.segments() {
                bytes = bytes.saturating_add(self.resident_tensor_bytes(sink, segment));
            }
        }
        bytes
    }

    fn resident_tensor_bytes(&self, sink: &Sink, segment: usize) -> u64 {
        let Segment { name, shape, .. } = &self.layout.segments[segment];
        let described = (name.len() + 16 * shape.len()) as u64;
        match sink.target {
            Target::Memory { .. } if sink.charge == Charge::Caller => described + 288,
            Target::Memory { head } => self.kept_bytes(segment, head) + described + 288,
            // A header grows by doubling.
            Target::File(_) => 2 * (described + 80),
            Target::Folder(_) => 6 * (described + 80),
        }
    }

    fn resident_key_bytes(&self, sink: &Sink) -> u64 {
        let Target::Memory { head } = sink.target else { return 0 };
        if !self.is_keyed || sink.charge == Charge::Caller {
            return 0;
        }
        // Each key is held as a vector while the tensors are made.
        let of_key = match &self.keys {
            Some(keys) => 2 * keys.texts.len().div_ceil(keys.count) + 32 * keys.names.len() as u64,
            None => 2 * ASSUMED_KEY_BYTES + 32,
        };
        self.kept_groups(head) * of_key + Spool::BUFFER_BYTES
    }

    /// Its sinks in a few words.
    pub fn places(&self) -> String {
        let mut places = self.sinks.iter().map(|sink| match &sink.target {
            Target::File(path) | Target::Folder(path) => path.display().to_string(),
            Target::Memory { head: None } => "memory".into(),
            Target::Memory { .. } => "a preview".into(),
        });
        places.join(" and ")
    }

    pub fn statistics(&self, bands: &[usize]) -> OutputStatistics {
        let segments = bands.iter().flat_map(|&band| self.layout.bands[band].segments.clone());
        let mut summary = if self.is_interim { "a temporary file".into() } else { self.places() };
        if self.has_copies {
            summary += ", and then the tensors that are left out";
        }
        OutputStatistics {
            summary,
            bytes: segments.map(|segment| self.bytes(segment)).sum(),
            files: if self.is_interim { 1 } else { self.file_count() },
            is_spooled: self.needs_spool() && self.total_bytes() > self.spool_room(),
        }
    }
}
