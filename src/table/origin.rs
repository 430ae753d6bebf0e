//! Where the bytes of a table come from: a file, or a stream whose sample is kept to be read again.
//! Either may be compressed.

mod backslashes;
mod compression;
mod kept;

use std::{
    io::{self, BufReader, Read},
    path::Path,
    sync::{Arc, Mutex},
};

use backslashes::Unescaped;
pub(super) use backslashes::needs_backslashes;
pub(crate) use compression::Compression;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use kept::{Cursor, Kept};
use serde::{Deserialize, Serialize};

use super::{ExampleIterator, Examples, Partition};
use crate::{
    Error, Result,
    error::{invalid, require},
    runtime::lock,
    storage::InputFile,
};

pub(crate) type Bytes = Box<dyn Read + Send>;
pub(super) type Records = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

const PIPE_BYTES: usize = 64 << 10;
/// The rows that a stream is taken to have, if it goes on past its sample.
const ROWS_OF_A_STREAM: u64 = 1 << 20;
/// How much of a file is inflated to find its ratio. Zstandard takes in 128 KiB of that at a time.
const RATIO_SAMPLE_BYTES: u64 = 1 << 20;
/// What an open table holds of a file, beside copies of its path.
const FILE_BYTES: u64 = 512;
/// So much of that counts toward the memory beside the budget, as the headers of checkpoints do.
const UNCOUNTED_FILE_BYTES: u64 = 8 << 20;

/// What a table's bytes are read for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// A look ahead, which leaves a stream to be read from its start again.
    Sample,
    /// The reading that uses a stream up.
    Final,
}

/// How much a table has, or a sample of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub bytes: u64,
    pub rows: u64,
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.rows += more.rows;
    }
}

#[derive(Clone)]
pub(crate) enum Origin {
    File(TableFile),
    Stream(Arc<Stream>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableFile {
    pub file: InputFile,
    pub compression: Option<Compression>,
    /// Whether it was found in a folder, and not given by name.
    pub is_in_folder: bool,
    pub partitions: Vec<Partition>,
    /// Whether it is a CSV in which a backslash escapes a quote.
    has_backslashes: bool,
}

impl TableFile {
    /// One that was given by name.
    pub fn new(file: InputFile, compression: Option<Compression>) -> Self {
        Self {
            file,
            compression,
            is_in_folder: false,
            partitions: Vec::new(),
            has_backslashes: false,
        }
    }
}

pub(crate) struct Stream {
    name: String,
    examples: Examples,
    /// Whether its records are lines or examples, and not any pieces of its bytes.
    pub(super) has_rows: bool,
    compression: Option<Compression>,
    /// The records that were sampled, until a reading takes them.
    sample: Mutex<Option<Kept>>,
}

/// Bytes in pieces of any length.
struct Pipe(Mutex<Bytes>);

impl ExampleIterator for Pipe {
    fn next(&self) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        let mut piece = Vec::with_capacity(PIPE_BYTES);
        lock(&self.0).by_ref().take(PIPE_BYTES as u64).read_to_end(&mut piece)?;
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }
}

/// The bytes of some records, one after the other.
struct Joined {
    records: Records,
    current: io::Cursor<Vec<u8>>,
    /// Whether each record is a line, which may lack its end.
    has_lines: bool,
}

impl Read for Joined {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(mut record) = self.records.next().transpose().map_err(io::Error::other)?
            else {
                break;
            };
            if self.has_lines && !record.ends_with(b"\n") {
                record.push(b'\n');
            }
            self.current = io::Cursor::new(record);
        }
        self.current.read(into)
    }
}

impl Stream {
    fn of_rows(name: &str, examples: Examples) -> Self {
        let sample = Mutex::new(Some(Kept::default()));
        Self { name: name.into(), examples, has_rows: true, compression: None, sample }
    }

    pub(super) fn records(self: &Arc<Self>, access: Access) -> Result<Records> {
        let stream = self.clone();
        let mut sample = lock(&self.sample);
        require!(sample.is_some(), "{} has been read, and can be read only once", self.name);
        let mut cursor = Cursor::default();
        if access == Access::Sample {
            return Ok(Box::new(std::iter::from_fn(move || {
                stream.sampled(&mut cursor).transpose()
            })));
        }
        let kept = sample.take().unwrap_or_default();
        let has_ended = kept.has_ended;
        let sampled = std::iter::from_fn(move || kept.next(&mut cursor).transpose()).fuse();
        let rest = std::iter::from_fn(move || {
            let record = if has_ended { None } else { stream.examples.next().transpose() };
            if record.is_none() {
                stream.examples.close();
            }
            record
        });
        Ok(Box::new(sampled.chain(rest.fuse())))
    }

    fn sampled(&self, cursor: &mut Cursor) -> Result<Option<Vec<u8>>> {
        let mut sample = lock(&self.sample);
        let Some(kept) = &mut *sample else { return Ok(None) };
        if kept.is_at_end(cursor) && !kept.has_ended {
            match self.examples.next()? {
                Some(record) => kept.push(record)?,
                None => kept.has_ended = true,
            }
        }
        kept.next(cursor)
    }
}

impl Origin {
    /// A stream of records. In a format of text, each is a line.
    pub fn of_examples(name: &str, examples: Examples) -> Self {
        Self::Stream(Stream::of_rows(name, examples).into())
    }

    /// A stream of the bytes that a file would have.
    pub fn of_bytes(name: &str, bytes: Bytes, compression: Option<Compression>) -> Self {
        let pieces = Stream::of_rows(name, Examples::new(Pipe(bytes.into())));
        Self::Stream(Stream { has_rows: false, compression, ..pieces }.into())
    }

    /// Names the folder for what a stream must keep, if it is read far ahead.
    pub fn spill_to(&self, folder: &Path) {
        if let Self::Stream(stream) = self
            && let Some(kept) = &mut *lock(&stream.sample)
        {
            kept.folder = Some(folder.into());
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::File(it) => it.file.path.display().to_string(),
            Self::Stream(stream) => stream.name.clone(),
        }
    }

    pub fn file(&self) -> Option<&InputFile> {
        if let Self::File(it) = self { Some(&it.file) } else { None }
    }

    pub(super) fn is_in_folder(&self) -> bool {
        matches!(self, Self::File(it) if it.is_in_folder)
    }

    pub fn partitions(&self) -> &[Partition] {
        if let Self::File(it) = self { &it.partitions } else { &[] }
    }

    pub(super) fn partition(&self, column: &str) -> Option<&Partition> {
        self.partitions().iter().find(|it| it.column == column)
    }

    pub(super) fn compression(&self) -> Option<Compression> {
        match self {
            Self::File(it) => it.compression,
            Self::Stream(stream) => stream.compression,
        }
    }

    /// For a format that is read by position.
    pub(super) fn seekable(&self) -> Result<&InputFile> {
        self.file().ok_or_else(|| {
            invalid!("{} cannot be read in this format, which needs a file", self.name())
        })
    }

    /// Its bytes as they are stored.
    fn stored(&self, access: Access) -> Result<Bytes> {
        Ok(match self {
            Self::File(it) => Box::new(it.file.stream(0..it.file.len)?),
            Self::Stream(stream) => Box::new(Joined {
                records: stream.records(access)?,
                current: io::Cursor::default(),
                has_lines: stream.has_rows,
            }),
        })
    }

    /// Its bytes, inflated if they are compressed.
    pub(super) fn bytes(&self, access: Access) -> Result<Bytes> {
        let stored = self.stored(access)?;
        let Some(compression) = self.compression() else { return Ok(stored) };
        let stored = BufReader::with_capacity(compression::BUFFER_BYTES, stored);
        compression.inflated(self.name(), stored).map_err(unreadable(&self.name()))
    }

    /// The memory that inflating it takes.
    fn decoder_bytes(&self) -> Result<u64> {
        let Some(compression) = self.compression() else { return Ok(0) };
        let mut start = Vec::new();
        let mut header = self.stored(Access::Sample)?.take(compression::HEADER_BYTES);
        header.read_to_end(&mut start).map_err(unreadable(&self.name()))?;
        Ok(compression.decoder_bytes(&start))
    }

    /// The number of its [`bytes`](Self::bytes), if it is a file. If those are inflated, it is an estimate.
    pub(super) fn len(&self) -> Result<Option<u64>> {
        let Some(file) = self.file() else { return Ok(None) };
        let Some(compression) = self.compression() else { return Ok(Some(file.len)) };
        let mut stored = BufReader::new(file.stream(0..file.len)?.take(file.len));
        let inflated = compression
            .inflated(self.name(), &mut stored)
            .and_then(|bytes| io::copy(&mut bytes.take(RATIO_SAMPLE_BYTES), &mut io::sink()))
            .map_err(unreadable(&self.name()))?;
        let taken = file.len - stored.get_ref().limit() - stored.buffer().len() as u64;
        Ok(Some((file.len as f64 * inflated as f64 / taken.max(1) as f64) as u64))
    }

    /// The same as a CSV in which a backslash escapes a quote, unless it is that already or is a stream.
    pub(super) fn with_backslashes(&self) -> Option<Self> {
        let Self::File(file @ TableFile { has_backslashes: false, .. }) = self else { return None };
        Some(Self::File(TableFile { has_backslashes: true, ..file.clone() }))
    }

    /// Its bytes as UTF-8, with the quotes of RFC 4180.
    pub(super) fn text(&self, encoding: Option<&str>, access: Access) -> Result<Bytes> {
        let text = self.utf8(encoding, access)?;
        Ok(match self {
            Self::File(it) if it.has_backslashes => Box::new(Unescaped::new(BufReader::new(text))),
            _ => text,
        })
    }

    fn utf8(&self, encoding: Option<&str>, access: Access) -> Result<Bytes> {
        let bytes = self.bytes(access)?;
        let Some(name) = encoding else { return Ok(bytes) };
        let encoding = Encoding::for_label(name.as_bytes())
            .or(Encoding::for_label(name.replace(['-', '_'], "").as_bytes()));
        let encoding = encoding.ok_or_else(|| {
            invalid!("`{name}` is not an encoding, such as windows-1252 or utf-16")
        })?;
        Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes)))
    }

    /// About its size, if it starts with this sample. `is_whole` if the sample is all of it.
    pub(super) fn estimate(&self, sample: Size, is_whole: bool) -> Result<Size> {
        if is_whole {
            return Ok(sample);
        }
        if let Some(bytes) = self.len()? {
            let rows = bytes as f64 * sample.rows.max(1) as f64 / sample.bytes.max(1) as f64;
            return Ok(Size { bytes, rows: rows as u64 });
        }
        let row_bytes = (sample.bytes / sample.rows.max(1)).max(1);
        let rows = ROWS_OF_A_STREAM.min((1 << 30) / row_bytes).max(sample.rows);
        Ok(Size { bytes: rows * row_bytes, rows })
    }
}

/// What a table of these origins takes of the budget in any format: its list of files, and one decoder.
pub(super) fn held_bytes(origins: &[Origin]) -> Result<u64> {
    let mut of_files = 0;
    let mut of_decoder = 0;
    for origin in origins {
        let partitions = size_of_val(origin.partitions()) as u64;
        of_files += FILE_BYTES + 3 * (origin.name().len() as u64 + partitions);
        of_decoder = origin.decoder_bytes()?.max(of_decoder);
    }
    Ok(of_files.saturating_sub(UNCOUNTED_FILE_BYTES) + of_decoder)
}

/// The error of a read, which may be one of our own inside.
pub(super) fn unreadable(name: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| cause.downcast().unwrap_or_else(Error::io(name))
}
