//! Tables that are compressed as a whole, and what inflating them takes.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The compressed bytes that are read at a time.
pub(super) const BUFFER_BYTES: usize = 32 << 10;
/// pzstd starts with a skippable frame, which holds the length of the next in 4 bytes.
const PZSTD_START: &[u8] = b"\x50\x2a\x4d\x18\x04\0\0\0";
/// That frame, and the longest header of a Zstandard frame.
pub(super) const HEADER_BYTES: u64 = 12 + 18;
/// A decoder's tables and its window of 32 KiB.
const GZIP_BYTES: u64 = 64 << 10;
/// A decoder's tables, and three blocks of 128 KiB beside its window.
const ZSTD_BYTES: u64 = 512 << 10;
/// Zstandard's windows: what RFC 8878 asks every decoder to take, and what `zstd -d` takes unasked.
const USUAL_WINDOW: u64 = 8 << 20;
const LARGEST_WINDOW: u64 = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

/// The window of the Zstandard frame that starts with these bytes. See RFC 8878, section 3.1.1.1.
fn window(start: &[u8]) -> Option<u64> {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let start = start.strip_prefix(PZSTD_START).and_then(|it| it.get(4..)).unwrap_or(start);
    let &[flags, descriptor, ..] = start.strip_prefix(Compression::Zstd.magic())? else {
        return None;
    };
    if flags & SINGLE_SEGMENT != 0 {
        return zstd::zstd_safe::get_frame_content_size(start).ok()?;
    }
    let base = 1u64 << (10 + (descriptor >> 3));
    Some(base + base / 8 * u64::from(descriptor & 7))
}

impl Compression {
    const ALL: [Self; 2] = [Self::Gzip, Self::Zstd];

    /// The usual one first.
    pub fn extensions(self) -> [&'static str; 2] {
        match self {
            Self::Gzip => ["gz", "gzip"],
            Self::Zstd => ["zst", "zstd"],
        }
    }

    /// Takes the extension of a compression off a name, if it has one.
    pub fn split(name: &str) -> (&str, Option<Self>) {
        let Some((stem, extension)) = name.rsplit_once('.') else { return (name, None) };
        let is_own = |known: &&str| known.eq_ignore_ascii_case(extension);
        match Self::ALL.into_iter().find(|it| it.extensions().iter().any(is_own)) {
            Some(compression) => (stem, Some(compression)),
            None => (name, None),
        }
    }

    fn magic(self) -> &'static [u8] {
        match self {
            Self::Gzip => b"\x1f\x8b",
            Self::Zstd => b"\x28\xb5\x2f\xfd",
        }
    }

    /// The one that data seems to have, if it starts with these bytes.
    pub fn of_start(start: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|it| start.starts_with(it.magic()))
    }

    /// The memory of a decoder for data that starts with these bytes.
    pub(super) fn decoder_bytes(self, start: &[u8]) -> u64 {
        let own = match self {
            Self::Gzip => GZIP_BYTES,
            Self::Zstd => ZSTD_BYTES + window(start).unwrap_or(USUAL_WINDOW).min(LARGEST_WINDOW),
        };
        own + BUFFER_BYTES as u64
    }

    /// All members or frames of the data, one after the other. Errors call it `name`.
    pub(super) fn inflated<'r>(
        self,
        name: String,
        mut data: impl BufRead + Send + 'r,
    ) -> io::Result<Box<dyn Read + Send + 'r>> {
        if self == Self::Gzip {
            let decoder = MultiGzDecoder::new(data);
            return Ok(Box::new(Inflater { name, compression: self, decoder }));
        }
        // Only the first frame's window is known to the plan, so no later one may be much larger.
        let most = window(data.fill_buf()?).unwrap_or(0).clamp(USUAL_WINDOW, LARGEST_WINDOW);
        let mut decoder = zstd::Decoder::with_buffer(data)?;
        decoder.window_log_max(most.next_power_of_two().ilog2())?;
        Ok(Box::new(Inflater { name, compression: self, decoder }))
    }
}

/// Words the errors of a decoder.
struct Inflater<D> {
    name: String,
    compression: Compression,
    decoder: D,
}

impl<D> Inflater<D> {
    fn worded(&self, cause: io::Error) -> Error {
        let cause = match cause.downcast::<Error>() {
            Ok(of_reading) => return of_reading,
            Err(cause) => cause,
        };
        let name = &self.name;
        let kind = match self.compression {
            Compression::Gzip => "gzip",
            Compression::Zstd => "zstd",
        };
        Error::invalid(match cause.kind() {
            ErrorKind::UnexpectedEof => format!("{name}: it is truncated inside its {kind} data"),
            _ => format!("{name}: it cannot be inflated as {kind}: {cause}"),
        })
    }
}

impl<D: Read> Read for Inflater<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(into).map_err(|cause| io::Error::other(self.worded(cause)))
    }
}
