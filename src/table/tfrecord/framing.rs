//! TFRecord's container: each record between its length and two masked CRC-32Cs.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read},
    sync::Mutex,
};

use flate2::read::MultiGzDecoder;

use crate::{
    Diagnostic, Error, ExampleIterator, Result,
    error::{JobOption, diagnostic, invalid, require},
    runtime::lock,
    table::{
        Examples, Origin,
        origin::{Access, Bytes, Records, unreadable},
    },
};

const MOST_RECORD_BYTES: u64 = 16 << 20;

/// How a file of records is compressed, as a whole.
#[derive(Clone, Copy)]
pub(crate) enum Compression {
    None,
    Gzip,
}

/// Takes the records out of their frames.
pub(crate) struct Unframer {
    name: String,
    frames: Mutex<Frames>,
}

struct Frames {
    reader: BufReader<Bytes>,
    /// The records that have been begun.
    count: u64,
}

/// The records of a file. Those of a stream have been taken out of their frames already.
pub(super) fn records(
    origin: &Origin,
    compression: Compression,
    access: Access,
) -> Result<Records> {
    let file = match origin {
        Origin::Stream(stream) => return stream.records(access),
        Origin::File(file) => file,
    };
    let bytes = Box::new(file.stream(0..file.len)?);
    let examples = Examples::new(Unframer::new(&origin.name(), compression, bytes));
    Ok(Box::new(std::iter::from_fn(move || examples.next().transpose())))
}

/// What to try, if a file starts with these bytes and they are no length of a record.
fn advice_on_compression(start: [u8; 8]) -> Diagnostic {
    match start {
        [0x1f, 0x8b, ..] => {
            diagnostic!("; if it is compressed, add ", JobOption::InputFormat.set_to("tfrecord.gz"))
        }
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => {
            "; if it is compressed with ZLIB, write it with GZIP".into()
        }
        _ => Diagnostic::default(),
    }
}

fn masked(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

impl Unframer {
    pub fn new(name: &str, compression: Compression, bytes: Bytes) -> Self {
        let bytes: Bytes = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Compression::None => bytes,
        };
        let reader = BufReader::with_capacity(64 << 10, bytes);
        Self { name: name.into(), frames: Mutex::new(Frames { reader, count: 0 }) }
    }

    fn record(&self) -> Result<Option<Vec<u8>>> {
        let Frames { reader, count } = &mut *lock(&self.frames);
        let name = &self.name;
        *count += 1;
        let failed = |cause: std::io::Error| match cause.kind() {
            ErrorKind::UnexpectedEof => invalid!("{name} record {count}: the file ends inside it"),
            _ => unreadable(&format!("{name} record {count}"))(cause),
        };
        if reader.fill_buf().map_err(failed)?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 8];
        let mut checksum = [0; 4];
        reader.read_exact(&mut length).map_err(failed)?;
        reader.read_exact(&mut checksum).map_err(failed)?;
        if masked(&length) != checksum {
            let problem = format!("{name} record {count}: the checksum of its length is wrong");
            return Err(Error::invalid(diagnostic!(problem, advice_on_compression(length))));
        }
        let length = u64::from_le_bytes(length);
        require!(
            length <= MOST_RECORD_BYTES,
            "{name} record {count}: it claims {length} bytes, over the limit of 16 MiB"
        );
        let mut record = vec![0; length as usize];
        reader.read_exact(&mut record).map_err(failed)?;
        reader.read_exact(&mut checksum).map_err(failed)?;
        require!(masked(&record) == checksum, "{name} record {count}: its checksum is wrong");
        Ok(Some(record))
    }
}

impl ExampleIterator for Unframer {
    fn next(&self) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.record()?)
    }
}
