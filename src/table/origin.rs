//! Where the bytes of a table come from: a file, or a stream whose sample is kept to be read again.

mod kept;

use std::{
    io::{self, Read},
    path::Path,
    sync::{Arc, Mutex},
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use kept::{Cursor, Kept};

use super::{ExampleIterator, Examples};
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

pub(crate) enum Origin {
    File(InputFile),
    Stream(Arc<Stream>),
}

pub(crate) struct Stream {
    name: String,
    examples: Examples,
    /// Whether a record of text is a whole line, and not any piece.
    has_lines: bool,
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
    fn new(name: &str, examples: Examples, has_lines: bool) -> Arc<Self> {
        let sample = Mutex::new(Some(Kept::default()));
        Arc::new(Self { name: name.into(), examples, has_lines, sample })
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
        Self::Stream(Stream::new(name, examples, true))
    }

    /// A stream of text.
    pub fn of_bytes(name: &str, bytes: Bytes) -> Self {
        Self::Stream(Stream::new(name, Examples::new(Pipe(bytes.into())), false))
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
            Self::File(file) => file.path.display().to_string(),
            Self::Stream(stream) => stream.name.clone(),
        }
    }

    pub fn file(&self) -> Option<&InputFile> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// For a format that is read by position.
    pub(super) fn seekable(&self) -> Result<&InputFile> {
        self.file().ok_or_else(|| {
            invalid!("{} cannot be read in this format, which needs a file", self.name())
        })
    }

    /// Its bytes as UTF-8.
    pub(super) fn text(&self, encoding: Option<&str>, access: Access) -> Result<Bytes> {
        let bytes: Bytes = match self {
            Self::File(file) => Box::new(file.stream(0..file.len)?),
            Self::Stream(stream) => Box::new(Joined {
                records: stream.records(access)?,
                current: io::Cursor::default(),
                has_lines: stream.has_lines,
            }),
        };
        let Some(name) = encoding else { return Ok(bytes) };
        let encoding = Encoding::for_label(name.as_bytes())
            .or(Encoding::for_label(name.replace(['-', '_'], "").as_bytes()));
        let encoding = encoding.ok_or_else(|| {
            invalid!("`{name}` is not an encoding, such as windows-1252 or utf-16")
        })?;
        Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes)))
    }

    /// About its size, if it starts with this sample. `is_whole` if the sample is all of it.
    pub(super) fn estimate(&self, sample: Size, is_whole: bool) -> Size {
        if is_whole {
            return sample;
        }
        if let Some(file) = self.file() {
            let rows = file.len as f64 * sample.rows.max(1) as f64 / sample.bytes.max(1) as f64;
            return Size { bytes: file.len, rows: rows as u64 };
        }
        let row_bytes = (sample.bytes / sample.rows.max(1)).max(1);
        let rows = ROWS_OF_A_STREAM.min((1 << 30) / row_bytes).max(sample.rows);
        Size { bytes: rows * row_bytes, rows }
    }
}

/// The error of a read, which may be one of our own inside.
pub(super) fn unreadable(name: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| cause.downcast().unwrap_or_else(Error::io(name))
}
