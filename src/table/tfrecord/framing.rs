//! TFRecord's container: each record between its length and two masked CRC-32Cs.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read},
    sync::Mutex,
};

use flate2::read::MultiGzDecoder;

use crate::{
    ExampleIterator, InputFormat, Result,
    error::{invalid, require},
    runtime::lock,
    table::origin::{Bytes, unreadable},
};

const MOST_RECORD_BYTES: u64 = 16 << 20;

pub(in crate::table) struct Unframer {
    name: String,
    /// The bytes, and how many records they have given.
    state: Mutex<(BufReader<Bytes>, u64)>,
}

fn masked(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

impl Unframer {
    pub fn new(name: &str, format: InputFormat, bytes: Bytes) -> Self {
        let bytes: Bytes = if format == InputFormat::TfrecordGzip {
            Box::new(MultiGzDecoder::new(bytes))
        } else {
            bytes
        };
        Self {
            name: name.into(),
            state: Mutex::new((BufReader::with_capacity(64 << 10, bytes), 0)),
        }
    }

    fn record(&self) -> Result<Option<Vec<u8>>> {
        let ((reader, count), name) = (&mut *lock(&self.state), &self.name);
        *count += 1;
        let failed = |cause: std::io::Error| match cause.kind() {
            ErrorKind::UnexpectedEof => invalid!("{name} record {count}: the file ends inside it"),
            _ => unreadable(&format!("{name} record {count}"))(cause),
        };
        if reader.fill_buf().map_err(failed)?.is_empty() {
            return Ok(None);
        }
        let (mut length, mut checksum) = ([0; 8], [0; 4]);
        reader
            .read_exact(&mut length)
            .and_then(|()| reader.read_exact(&mut checksum))
            .map_err(failed)?;
        let advice = match length {
            [0x1f, 0x8b, ..] => "; if it is compressed, add --input-format tfrecord.gz",
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => {
                "; if it is compressed with ZLIB, write it with GZIP"
            }
            _ => "",
        };
        require!(
            masked(&length) == checksum,
            "{name} record {count}: the checksum of its length is wrong{advice}"
        );
        let length = u64::from_le_bytes(length);
        require!(
            length <= MOST_RECORD_BYTES,
            "{name} record {count}: it claims {length} bytes, over the limit of 16 MiB"
        );
        let mut record = vec![0; length as usize];
        reader
            .read_exact(&mut record)
            .and_then(|()| reader.read_exact(&mut checksum))
            .map_err(failed)?;
        require!(masked(&record) == checksum, "{name} record {count}: its checksum is wrong");
        Ok(Some(record))
    }
}

impl ExampleIterator for Unframer {
    fn next(&self) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.record()?)
    }
}
