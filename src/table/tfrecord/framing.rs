//! TFRecord's container: each record between its length and two masked CRC-32Cs.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    table::{
        Compression, Origin,
        origin::{Access, Bytes, Records, unreadable},
    },
};

const MOST_RECORD_BYTES: u64 = 16 << 20;

/// Takes the records out of their frames.
struct Unframer {
    name: String,
    reader: BufReader<Bytes>,
    /// The records that have been begun.
    count: u64,
}

pub(super) fn records(origin: &Origin, access: Access) -> Result<Records> {
    if let Origin::Stream(stream) = origin
        && stream.has_rows
    {
        return stream.records(access);
    }
    let reader = BufReader::with_capacity(64 << 10, origin.bytes(access)?);
    let mut unframer = Unframer { name: origin.name(), reader, count: 0 };
    Ok(Box::new(std::iter::from_fn(move || unframer.record().transpose())))
}

/// What to try, if a file starts with these bytes and they are no length of a record.
fn advice_on_compression(start: [u8; 8]) -> Diagnostic {
    if let Some(compression) = Compression::of_start(&start) {
        let format = format!("tfrecord.{}", compression.extensions()[0]);
        return diagnostic!("; if it is compressed, add ", JobOption::InputFormat.set_to(format));
    }
    match start {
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
    fn record(&mut self) -> Result<Option<Vec<u8>>> {
        let Self { name, reader, count } = self;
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
