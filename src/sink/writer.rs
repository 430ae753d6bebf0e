//! One output while it is being written, from any number of threads.

use std::{ops::Range, path::Path, sync::Mutex};

use aggplan_aggregators::Buffer;
use itertools::Itertools;

use super::{Charge, OutputLayout, Pending, Target, csv, headers, npz};
use crate::{
    Error, Output, Result, Sink, Tensor,
    coordinator::Session,
    outputs::GroupKeys,
    runtime::lock,
    storage::{Spool, allocate},
};

pub(crate) struct Writer {
    pub output: OutputLayout,
    /// Each file or folder, and the shard and the offset of each segment in it. One that is written in order has
    /// none, and nor has a file whose size is not known.
    files: Vec<(Pending, Vec<(usize, u64)>)>,
    memory: Option<Vec<Mutex<Buffer>>>,
    /// The values, for the sinks that cannot take them yet, and where each tensor starts.
    spool: Option<(Mutex<Spool>, Vec<u64>)>,
}

impl Writer {
    pub fn open(output: &OutputLayout, folder: &Path) -> Result<Self> {
        let files = output
            .sinks
            .iter()
            .map(Sink::pending)
            .flatten_ok()
            .map_ok(|pending| (pending, Vec::new()));
        let starts = (0..output.layout.segments.len()).scan(0, |end, segment| {
            Some(std::mem::replace(end, *end + output.bytes(segment, u64::MAX)))
        });
        let spool = output
            .needs_spool()
            .then(|| (Spool::new(output.spool_room(), folder).into(), starts.collect()));
        let mut writer =
            Self { output: output.clone(), files: files.try_collect()?, memory: None, spool };
        if !output.is_open_ended {
            writer.lay_out()?;
        }
        Ok(writer)
    }

    /// Writes the headers, and allocates what goes to memory.
    fn lay_out(&mut self) -> Result<()> {
        let output = &self.output;
        for (path, (pending, places)) in
            output.sinks.iter().filter_map(Sink::path).zip(&mut self.files)
        {
            if let Pending::Folder(folder) = pending {
                *places = folder.lay_out(output)?;
            } else if let Some(header) = headers::header(path, output)? {
                header
                    .pieces
                    .iter()
                    .try_for_each(|(offset, bytes)| pending.write(0, *offset, bytes))?;
                *places = header.offsets.into_iter().map(|offset| (0, offset)).collect();
            }
        }
        if let Some(most) = self.most_in_memory() {
            let tensor = |segment| allocate(output.bytes(segment, most)).map(Mutex::new);
            self.memory = Some((0..output.layout.segments.len()).map(tensor).try_collect()?);
        }
        Ok(())
    }

    pub fn temporaries(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|it| it.0.paths().0)
    }

    fn most_in_memory(&self) -> Option<u64> {
        self.output
            .sinks
            .iter()
            .find_map(|sink| if let Target::Memory(most) = sink.0 { Some(most) } else { None })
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

    fn store(&self, segment: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        self.spool.iter().try_for_each(|(spool, starts)| {
            lock(spool).write_at(starts[segment] + offset, bytes)
        })?;
        if let Some(tensors) = &self.memory
            && let Some(rest) = lock(&tensors[segment]).get_mut(offset as usize..)
        {
            let len = rest.len().min(bytes.len());
            rest[..len].copy_from_slice(&bytes[..len]);
        }
        self.files.iter().try_for_each(|(pending, places)| {
            places
                .get(segment)
                .map_or(Ok(()), |&(shard, start)| pending.write(shard, start + offset, bytes))
        })
    }

    fn empty_spool(&mut self, session: &Session<'_>) -> Result<()> {
        let Some((spool, starts)) = self.spool.take() else { return Ok(()) };
        let spool =
            spool.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner).sealed()?;
        if self.output.is_open_ended {
            self.output.rows = Some(
                spool.len()
                    / (self.output.layout.segments[0].len * self.output.dtype(0).size() as u64),
            );
            if let Some(bytes) = self
                .most_in_memory()
                .map(|most| self.output.bytes(0, most))
                .filter(|_| self.output.sinks.iter().all(|sink| sink.1 == Charge::Budget))
                .filter(|&it| it > session.runtime.0.budget.total)
            {
                return Err(Error::Budget { least_bytes: (2 * bytes).next_multiple_of(1024) });
            }
            self.lay_out()?;
            let mut piece = Buffer::default();
            for offset in (0..spool.len()).step_by(Spool::BUFFER_BYTES as usize) {
                spool.read_at(
                    offset,
                    piece.reuse(Spool::BUFFER_BYTES.min(spool.len() - offset) as usize),
                )?;
                session.go_on().and_then(|()| self.put(0, offset, &piece))?;
            }
        }
        let files = self.files.iter().zip(self.output.sinks.iter().filter_map(Sink::path));
        files.into_iter().try_for_each(|((pending, places), path)| match pending {
            Pending::File(file) if npz::is_npz(path) => {
                npz::write(&self.output, (&spool, &starts), (file, path), &|| session.go_on())
            }
            Pending::File(file) if places.is_empty() => {
                csv::write(&self.output, &spool, (file, path), &|| session.go_on())
            }
            _ => Ok(()),
        })
    }

    /// The keys of the groups that are in memory.
    fn keys(&self) -> Result<GroupKeys> {
        match (&self.output.keys, self.most_in_memory()) {
            (Some(keys), Some(most)) => keys.first(self.output.groups_within(most) as usize),
            _ => Ok(GroupKeys::default()),
        }
    }

    /// The files, still to be committed, and what went to memory.
    pub fn finish(mut self, session: &Session<'_>) -> Result<(Vec<Pending>, Option<Output>)> {
        self.empty_spool(session)?;
        let (keys, output, files) =
            (self.keys()?, self.output, self.files.into_iter().map(|(file, _)| file).collect());
        let Some(buffers) = self.memory else { return Ok((files, None)) };
        let (mut tensors, mut shapes) =
            (Vec::with_capacity(buffers.len()), Vec::with_capacity(buffers.len()));
        let segments = &output.layout.segments;
        for index in (0..segments.len()).sorted_by_key(|&index| segments[index].position) {
            let (dtype, shape) = (output.dtype(index), output.shape(index));
            let buffer = std::mem::take(&mut *lock(&buffers[index]));
            let cut = [buffer.len() / dtype.size()];
            let kept = if cut[0] as u64 == output.len(index) { &shape[..] } else { &cut };
            tensors.push(Tensor::from_buffer(dtype, kept, buffer)?.named(&segments[index].name));
            shapes.push(shape);
        }
        Ok((
            files,
            Some(Output {
                name: output.name.clone(),
                tensors,
                shapes,
                columns: output.layout.columns.clone(),
                keys,
            }),
        ))
    }
}
