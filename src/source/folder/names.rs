//! What the name of an entry in a table's folder says of it.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

const CHECKSUM_EXTENSIONS: [&str; 6] = ["crc", "md5", "sha1", "sha256", "sha512", "checksum"];
/// These have no extension, or one of text.
const MARKERS: [&str; 8] =
    ["success", "readme", "license", "licence", "md5sums", "sha1sums", "sha256sums", "sha512sums"];
/// What file managers and file systems leave behind.
const LITTER: [&str; 3] = ["thumbs.db", "desktop.ini", "lost+found"];

/// Whether it is hidden by the rule of Hadoop and Spark, under which `_day=1` is still a partition.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// Whether it is a marker, a checksum or the like, which holds no rows.
pub(super) fn is_marker(name: &str) -> bool {
    let name = name.to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    CHECKSUM_EXTENSIONS.contains(&extension)
        || MARKERS.contains(&stem) && ["", "txt", "md"].contains(&extension)
        || LITTER.contains(&&*name)
        // Hadoop marks a folder on S3 in this way, and Excel a file that is open.
        || name.ends_with("_$folder$")
        || name.starts_with("~$")
}

/// A run of digits or of other bytes. Numbers of any size compare by their values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Run {
    Number { length: usize, digits: Vec<u8> },
    Text(Vec<u8>),
}

/// The key of an order in which `part-9` comes before `part-10`.
pub(super) fn natural_key(name: &OsStr) -> Vec<Run> {
    let runs = name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let run = |bytes: &[u8]| {
        if !bytes[0].is_ascii_digit() {
            return Run::Text(bytes.into());
        }
        let digits: Vec<_> = bytes.iter().copied().skip_while(|&digit| digit == b'0').collect();
        Run::Number { length: digits.len(), digits }
    };
    runs.map(run).collect()
}
