//! Sources behind readers of the user's.

use std::sync::Arc;

use super::{Arrangement, Content, Source, Tensors, formats::Holds, opening::with_scales};
use crate::{
    Error, InputFormat, RangeReader, Result,
    error::{invalid, require},
    storage::{OpenFile, RangedFile},
    tensors::{Backing, EntryTables, HeaderReader, Part, Store},
};

impl Source<'_> {
    /// Files that are read by ranges, such as the objects of a store, in a format that says where each
    /// value is: safetensors, npy or fcv1. They mean what [`files`](Self::files) of that format do.
    ///
    /// It reads their headers. The plan's blocks and caches then follow from their latency and bandwidth.
    pub fn ranged(
        readers: impl IntoIterator<Item = impl RangeReader + 'static>,
        format: InputFormat,
    ) -> Result<Self> {
        let readers = readers.into_iter().map(|reader| Arc::new(reader) as Arc<dyn RangeReader>);
        Self::of_readers(readers.collect(), format)
    }

    fn of_readers(readers: Vec<Arc<dyn RangeReader>>, format: InputFormat) -> Result<Self> {
        let (read_header, are_named) = match format.holds() {
            Holds::Checkpoint(read) => (read, true),
            Holds::Array(read) => (read, false),
            _ => {
                let problem = "cannot be read by ranges; use safetensors, npy or fcv1";
                return Err(invalid!("the format {format} {problem}"));
            }
        };
        require!(!readers.is_empty(), "no readers were given");
        let mut headers = HeaderReader::default();
        let mut tables = EntryTables::default();
        let mut parts = Vec::new();
        let mut metadata = None;
        for (row, reader) in (0..).zip(readers) {
            let file = Arc::new(RangedFile::open(reader)?);
            let of_row = |error: Error| match are_named {
                true => error.with_row(row).with_row_name(&file.name),
                false => error,
            };
            let header = read_header(&mut headers, &OpenFile::ranged(&file)).map_err(of_row)?;
            let backing = Backing::Stored(vec![Store::Ranged(file.clone(), header.data_start)]);
            let part = Part::new(file.name.clone(), backing, header.entries);
            let part = with_scales(part).map_err(of_row)?;
            parts.push(Part { entries: tables.shared(part.entries.clone()), ..part });
            metadata.get_or_insert(header.metadata);
        }
        let tensors = Tensors::new(parts, are_named, are_named.then_some(Arrangement::Stack));
        Ok(Self::of(Content::Tensors(Tensors {
            metadata: metadata.unwrap_or_default(),
            ..tensors
        })))
    }
}
