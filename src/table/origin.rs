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

use super::{ExampleIterator, Examples, InputFormat, TableSource, tfrecord::Unframer};
use crate::{
    Error, Result,
    error::{invalid, require},
    runtime::lock,
    source::InputFile,
};

pub(crate) type Bytes = Box<dyn Read + Send>;
pub(super) type Records = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

const PIPE_BYTES: usize = 64 << 10;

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

/// Records, one after the other.
struct Joined(Records, io::Cursor<Vec<u8>>, bool);

impl Read for Joined {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(mut record) = self.0.next().transpose().map_err(io::Error::other)? else {
                break;
            };
            record.extend((self.2 && !record.ends_with(b"\n")).then_some(b'\n'));
            self.1 = io::Cursor::new(record);
        }
        self.1.read(into)
    }
}

impl Stream {
    fn records(self: &Arc<Self>, is_sample: bool) -> Result<Records> {
        let stream = self.clone();
        let mut sample = lock(&self.sample);
        require!(sample.is_some(), "{} has been read, and can be read only once", self.name);
        let mut cursor = Cursor::default();
        if is_sample {
            return Ok(Box::new(std::iter::from_fn(move || {
                stream.sampled(&mut cursor).transpose()
            })));
        }
        let kept = sample.take().unwrap_or_default();
        let has_ended = kept.has_ended;
        let sampled = std::iter::from_fn(move || kept.next(&mut cursor).transpose()).fuse();
        let rest = std::iter::from_fn(move || {
            let record = if has_ended { None } else { stream.examples.next().transpose() };
            record.or_else(|| {
                stream.examples.close();
                None
            })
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

impl TableSource {
    /// Names the folder for what a stream must keep, if it is read far ahead.
    pub fn spill_to(&self, folder: &Path) {
        let Self::Encoded { origins, .. } = self else { return };
        for origin in &**origins {
            if let Origin::Stream(stream) = origin
                && let Some(kept) = &mut *lock(&stream.sample)
            {
                kept.folder = Some(folder.into());
            }
        }
    }
}

impl Origin {
    pub fn of_examples(name: &str, examples: Examples, has_lines: bool) -> Self {
        Self::Stream(Arc::new(Stream {
            name: name.into(),
            examples,
            has_lines,
            sample: Mutex::new(Some(Default::default())),
        }))
    }

    pub fn of_reader(name: &str, format: InputFormat, reader: Bytes) -> Self {
        let examples = match format {
            InputFormat::Tfrecord | InputFormat::TfrecordGzip => {
                Examples::new(Unframer::new(name, format, reader))
            }
            _ => Examples::new(Pipe(reader.into())),
        };
        Self::of_examples(name, examples, false)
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

    /// Its bytes as UTF-8. Reading a sample leaves a stream to be read from its start again.
    pub fn text(&self, encoding: Option<&str>, is_sample: bool) -> Result<Bytes> {
        let bytes: Bytes = match self {
            Self::File(file) => Box::new(file.stream(0..file.len)?),
            Self::Stream(stream) => {
                Box::new(Joined(stream.records(is_sample)?, Default::default(), stream.has_lines))
            }
        };
        let Some(name) = encoding else { return Ok(bytes) };
        let encoding = Encoding::for_label(name.as_bytes())
            .or(Encoding::for_label(name.replace(['-', '_'], "").as_bytes()));
        let encoding = encoding.ok_or_else(|| {
            invalid!("`{name}` is not an encoding, such as windows-1252 or utf-16")
        })?;
        Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes)))
    }

    /// Its records of `tf.train.Example`.
    pub(super) fn records(&self, format: InputFormat, is_sample: bool) -> Result<Records> {
        match self {
            Self::Stream(stream) => stream.records(is_sample),
            Self::File(file) => {
                let examples = Examples::new(Unframer::new(
                    &self.name(),
                    format,
                    Box::new(file.stream(0..file.len)?),
                ));
                Ok(Box::new(std::iter::from_fn(move || examples.next().transpose())))
            }
        }
    }

    /// About how many bytes it has, and how many rows if these many of its first bytes had these many.
    pub(super) fn estimate(&self, (bytes, rows): (usize, usize), is_whole: bool) -> (u64, u64) {
        let per_row = (bytes / rows.max(1)).max(1) as u64;
        match self.file() {
            _ if is_whole => (bytes as u64, rows as u64),
            Some(file) => {
                (file.len, (file.len as f64 * rows.max(1) as f64 / bytes.max(1) as f64) as u64)
            }
            None => {
                let rows = super::ROWS_OF_A_STREAM.min((1 << 30) / per_row).max(rows as u64);
                (rows * per_row, rows)
            }
        }
    }
}

/// The error of a read, which may be one of our own inside.
pub(super) fn unreadable(name: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| cause.downcast().unwrap_or_else(Error::io(name))
}
