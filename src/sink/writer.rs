//! One output while it is being written, from any number of threads.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aggplan_aggregators::Buffer;
use itertools::Itertools;

use super::{
    OutputLayout, Pending, archive, csv,
    folder::TensorStart,
    headers, npz, parquet, pytorch,
    target::{Charge, FileFormat, Target},
};
use crate::{
    Error, Output, Result, Tensor,
    coordinator::Session,
    outputs::GroupKeys,
    runtime::lock,
    storage::{Spool, allocate},
};

pub(crate) struct Writer {
    pub output: OutputLayout,
    files: Vec<FileSink>,
    memory: Option<MemorySink>,
    /// The values, for the sinks that cannot take them yet.
    backlog: Option<Backlog>,
}

/// A file or a folder.
struct FileSink {
    pending: Pending,
    /// For each segment. It is empty for a file that is written in order, and while a file's size is not known.
    starts: Vec<TensorStart>,
}

struct MemorySink {
    /// How many values of each tensor are kept, if not all.
    head: Option<u64>,
    charge: Charge,
    /// For each segment. It is empty while their sizes are not known.
    tensors: Vec<Mutex<Buffer>>,
}

struct Backlog {
    spool: Mutex<Spool>,
    /// Where each segment starts in it.
    starts: Vec<u64>,
}

/// An output whose values have all been written.
pub(crate) struct Finished {
    /// Its files and folders, which are still to be synced and committed.
    pub pending: Vec<Pending>,
    pub in_memory: Option<Output>,
}

impl Backlog {
    fn new(output: &OutputLayout, folder: &Path) -> Self {
        let starts = output.entries().iter().map(|entry| entry.offset).collect();
        Self { spool: Spool::new(output.spool_room(), folder).into(), starts }
    }
}

impl Writer {
    pub fn open(output: &OutputLayout, folder: &Path) -> Result<Self> {
        let mut files = Vec::new();
        let mut memory = None;
        for sink in &output.sinks {
            if let Target::Memory { head } = sink.target {
                memory = Some(MemorySink { head, charge: sink.charge, tensors: Vec::new() });
            }
            if let Some(pending) = sink.pending()? {
                files.push(FileSink { pending, starts: Vec::new() });
            }
        }
        let backlog = output.needs_spool().then(|| Backlog::new(output, folder));
        let mut writer = Self { output: output.clone(), files, memory, backlog };
        if !output.is_open_ended && !output.is_interim {
            writer.lay_out()?;
        }
        Ok(writer)
    }

    /// One for each output, under the same key.
    pub fn open_all(
        outputs: &BTreeMap<usize, OutputLayout>,
        folder: &Path,
    ) -> Result<BTreeMap<usize, Self>> {
        outputs.iter().map(|(&position, it)| Ok((position, Self::open(it, folder)?))).collect()
    }

    /// Writes the headers, and allocates what goes to memory.
    fn lay_out(&mut self) -> Result<()> {
        let output = &self.output;
        for FileSink { pending, starts } in &mut self.files {
            match pending {
                Pending::Folder(folder) => *starts = folder.lay_out(output)?,
                Pending::File(file) => {
                    let Some(header) = headers::header(&file.path, output)? else { continue };
                    for piece in &header.pieces {
                        file.write(piece.offset, &piece.bytes)?;
                    }
                    let start = |offset| TensorStart { shard: 0, offset };
                    *starts = header.offsets.into_iter().map(start).collect();
                }
            }
        }
        if let Some(memory) = &mut self.memory {
            let tensor =
                |segment| allocate(output.kept_bytes(segment, memory.head)).map(Mutex::new);
            memory.tensors = output.segments().map(tensor).try_collect()?;
        }
        Ok(())
    }

    /// The values of an interim output, as its [entries](OutputLayout::entries) describe them.
    pub fn take_interim(&mut self) -> Result<Arc<Spool>> {
        let backlog = self.backlog.take().expect("an interim output has a spool");
        backlog.spool.into_inner().unwrap_or_else(PoisonError::into_inner).sealed()
    }

    /// Turns to the output that is made of an interim one, and goes to the same sinks.
    pub fn turn_to(&mut self, output: OutputLayout, folder: &Path) -> Result<()> {
        self.backlog = output.needs_spool().then(|| Backlog::new(&output, folder));
        self.output = output;
        self.lay_out()
    }

    /// The values so far of an output whose rows are still being counted.
    pub fn rows_so_far(&self) -> Option<MutexGuard<'_, Spool>> {
        if !self.output.is_open_ended {
            return None;
        }
        Some(lock(&self.backlog.as_ref()?.spool))
    }

    pub fn temporaries(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.pending.temporary())
    }

    /// Writes `values`, which are rows of these columns of a band, one after the other.
    pub fn write(
        &self,
        band: usize,
        first_row: u64,
        columns: Range<u64>,
        values: &[u8],
    ) -> Result<()> {
        let size = self.output.dtypes[band].size();
        let row_bytes = (columns.end - columns.start) as usize * size;
        for piece in self.output.layout.pieces(band, columns) {
            let row_len = self.output.layout.segments[piece.segment].len;
            let offset = |row: u64| (row * row_len + piece.start) * size as u64;
            if piece.len as u64 == row_len && piece.len * size == row_bytes {
                return self.put(piece.segment, offset(first_row), values);
            }
            for (row, values) in (first_row..).zip(values.chunks_exact(row_bytes)) {
                self.put(
                    piece.segment,
                    offset(row),
                    &values[piece.column * size..][..piece.len * size],
                )?;
            }
        }
        Ok(())
    }

    /// A tied copy gets the values of its source, in place of those that were computed for it.
    fn put(&self, segment: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.output.tied.iter().any(|tied| tied.copy == segment) {
            return Ok(());
        }
        for tied in self.output.tied.iter().filter(|tied| tied.source == segment) {
            self.store(tied.copy, offset, bytes)?;
        }
        self.store(segment, offset, bytes)
    }

    /// Gives some bytes of a segment to every sink that can take them now.
    fn store(&self, segment: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(backlog) = &self.backlog {
            lock(&backlog.spool).write_at(backlog.starts[segment] + offset, bytes)?;
        }
        if let Some(memory) = &self.memory
            && let Some(tensor) = memory.tensors.get(segment)
            && let Some(rest) = lock(tensor).get_mut(offset as usize..)
        {
            let len = rest.len().min(bytes.len());
            rest[..len].copy_from_slice(&bytes[..len]);
        }
        for file in &self.files {
            if let Some(start) = file.starts.get(segment) {
                file.pending.write(start.shard, start.offset + offset, bytes)?;
            }
        }
        Ok(())
    }

    /// Gives the values to the sinks that could not take them as they came.
    fn work_off(&mut self, backlog: Backlog, session: &Session<'_>) -> Result<()> {
        let values = backlog.spool.into_inner().unwrap_or_else(PoisonError::into_inner).sealed()?;
        if self.output.is_open_ended {
            self.write_open_ended(&values, session)?;
        }
        let go_on = || session.go_on();
        for sink in &self.files {
            let Pending::File(file) = &sink.pending else { continue };
            let zip_of = |members| {
                archive::write(members, &self.output, &values, &backlog.starts, file, &go_on)
            };
            match FileFormat::of_path(&file.path) {
                Some(FileFormat::Npz) => zip_of(npz::write)?,
                Some(FileFormat::PyTorch) => zip_of(pytorch::write)?,
                Some(FileFormat::Parquet) => {
                    let folder = &session.runtime.0.temp_dir;
                    parquet::write(&self.output, &values, file, folder, &go_on)?
                }
                Some(FileFormat::Text { delimiter }) => {
                    csv::write(&self.output, &values, file, delimiter, &go_on)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Lays out and writes an output of one tensor, whose rows have been counted only now.
    fn write_open_ended(&mut self, values: &Spool, session: &Session<'_>) -> Result<()> {
        let row_bytes = self.output.layout.segments[0].len * self.output.dtype(0).size() as u64;
        self.output.rows = Some(values.len() / row_bytes);
        if let Some(memory) = &self.memory
            && memory.charge == Charge::Budget
        {
            let bytes = self.output.kept_bytes(0, memory.head);
            if bytes > session.runtime.0.budget.total {
                return Err(Error::Budget { least_bytes: (2 * bytes).next_multiple_of(1024) });
            }
        }
        self.lay_out()?;
        let mut piece = Buffer::default();
        for offset in (0..values.len()).step_by(Spool::BUFFER_BYTES as usize) {
            session.go_on()?;
            let len = Spool::BUFFER_BYTES.min(values.len() - offset) as usize;
            values.read_at(offset, piece.reuse(len))?;
            self.put(0, offset, &piece)?;
        }
        Ok(())
    }

    pub fn finish(mut self, session: &Session<'_>) -> Result<Finished> {
        if let Some(backlog) = self.backlog.take() {
            self.work_off(backlog, session)?;
        }
        Ok(Finished {
            in_memory: self.memory.map(|memory| memory.finish(&self.output)).transpose()?,
            pending: self.files.into_iter().map(|file| file.pending).collect(),
        })
    }
}

impl MemorySink {
    fn finish(self, output: &OutputLayout) -> Result<Output> {
        let keys = match &output.keys {
            Some(keys) => keys.first(output.kept_groups(self.head) as usize)?,
            None => GroupKeys::default(),
        };
        let mut tensors = Vec::with_capacity(self.tensors.len());
        let mut shapes = Vec::with_capacity(self.tensors.len());
        for segment in output.segments_as_given() {
            let dtype = output.dtype(segment);
            let shape = output.shape(segment);
            let buffer = std::mem::take(&mut *lock(&self.tensors[segment]));
            let kept = buffer.len() / dtype.size();
            let kept_shape = if kept as u64 == output.len(segment) { &shape[..] } else { &[kept] };
            let tensor = Tensor::from_buffer(dtype, kept_shape, buffer)?;
            tensors.push(tensor.named(&output.layout.segments[segment].name));
            shapes.push(shape);
        }
        Ok(Output {
            name: output.name.clone(),
            tensors,
            shapes,
            columns: output.layout.columns.clone(),
            keys,
            list: output.list.clone(),
        })
    }
}
