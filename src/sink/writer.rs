//! One output while it is being written, from any number of threads.

use std::{ops::Range, sync::Mutex};

use aggplan_aggregators::Buffer;
use itertools::Itertools;

use super::{OutputLayout, PendingFile, Target, headers};
use crate::{Output, Result, Tensor, execute::allocate, runtime::lock};

pub(crate) struct Writer<'o> {
    pub output: &'o OutputLayout,
    /// Each file, and the offset of each segment in it.
    files: Vec<(PendingFile, Vec<u64>)>,
    memory: Option<Vec<Mutex<Buffer>>>,
}

impl<'o> Writer<'o> {
    pub fn open(output: &'o OutputLayout) -> Result<Self> {
        let mut writer = Self { output, files: Vec::new(), memory: None };
        for sink in &output.sinks {
            match &sink.0 {
                Target::File(path) => {
                    let (header, file) =
                        (headers::header(path, output)?, PendingFile::create(path)?);
                    file.write(0, &header.bytes)?;
                    let offsets =
                        header.offsets.iter().map(|offset| header.bytes.len() as u64 + offset);
                    writer.files.push((file, offsets.collect()));
                }
                Target::Memory(most) => {
                    let tensor = |segment| allocate(output.bytes(segment, *most)).map(Mutex::new);
                    writer.memory =
                        Some((0..output.layout.segments.len()).map(tensor).try_collect()?);
                }
            }
        }
        Ok(writer)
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

    fn put(&self, segment: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(tensors) = &self.memory
            && let Some(rest) = lock(&tensors[segment]).get_mut(offset as usize..)
        {
            let len = rest.len().min(bytes.len());
            rest[..len].copy_from_slice(&bytes[..len]);
        }
        self.files
            .iter()
            .try_for_each(|(file, offsets)| file.write(offsets[segment] + offset, bytes))
    }

    /// The files, still to be committed, and what went to memory.
    pub fn finish(self) -> Result<(Vec<PendingFile>, Option<Output>)> {
        let (output, files) = (self.output, self.files.into_iter().map(|(file, _)| file).collect());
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
        Ok((files, Some(Output { name: output.name.clone(), tensors, shapes })))
    }
}
