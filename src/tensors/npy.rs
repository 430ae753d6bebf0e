//! The header of a NumPy file.

use std::io::Read;

use itertools::Itertools;
use npyz::{Endianness, NpyHeader, Order};

use super::{Entry, Header};
use crate::{DType, Result, storage::OpenFile};

/// NumPy's own limit. A header of 64 dimensions takes under 1,500.
const MAX_HEADER_BYTES: u32 = 10_000;

/// The kind and size in a `descr`, such as `f4`.
pub(crate) fn dtype_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 | DType::String => return None,
        _ => &dtype.name()[..1],
    };
    Some(format!("{kind}{}", dtype.size()))
}

/// Why a header gives no array of numbers.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0}")]
    Damaged(String),
    /// The file is sound, and holds text, dates, records or objects.
    #[error("{0}")]
    NoNumbers(String),
}

fn damaged(what: impl ToString) -> Problem {
    Problem::Damaged(what.to_string())
}

/// The array, and the length of its header.
pub(crate) fn read_entry(reader: &mut dyn Read) -> Result<(Entry, u64), Problem> {
    let mut read = |into: &mut [u8]| {
        reader.read_exact(into).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => damaged("the file is truncated"),
            _ => damaged(cause),
        })
    };
    let mut start = [0; 12];
    read(&mut start)?;
    let prefix = match start {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, ..] => 10,
        [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, ..] => 12,
        _ => return Err(damaged("this is not an npy file of version 1, 2 or 3")),
    };
    // The length of the header follows the version, and ends the prefix.
    let mut length = [0; 4];
    length[..prefix - 8].copy_from_slice(&start[8..prefix]);
    let length = u32::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(damaged(format!("the header is over the limit of {MAX_HEADER_BYTES} bytes")));
    }
    let mut bytes = start.to_vec();
    bytes.resize(start.len().max(prefix + length as usize), 0);
    read(&mut bytes[start.len()..])?;
    // Python 2 wrote lengths such as `3L`.
    for at in prefix + 1..bytes.len() {
        if bytes[at] == b'L' && bytes[at - 1].is_ascii_digit() {
            bytes[at] = b' ';
        }
    }
    screen(&bytes[prefix..])?;
    let text = with_byte_order(&String::from_utf8_lossy(&bytes[prefix..]));
    let mut respelled = b"\x93NUMPY\x02\x00".to_vec();
    respelled.extend((text.len() as u32).to_le_bytes());
    respelled.extend(text.bytes());
    let header = NpyHeader::from_reader(&respelled[..])
        .map_err(|cause| damaged(format!("the npy header is damaged: {cause}")))?;
    let unsupported =
        || Problem::NoNumbers(format!("the dtype {} is not a real number", header.dtype().descr()));
    let npyz::DType::Plain(code) = header.dtype() else { return Err(unsupported()) };
    let wanted = Some(format!("{}{}", code.type_char().to_str(), code.size_field()));
    let &dtype =
        DType::ALL.iter().find(|&&dtype| dtype_code(dtype) == wanted).ok_or_else(unsupported)?;
    let shape = header.shape().iter().map(|&length| length as usize).collect_vec();
    let mut entry = Entry::new("", dtype, &shape).map_err(damaged)?;
    if code.endianness() == Endianness::Big {
        entry.encoding = entry.encoding.big_endian(dtype);
    }
    if header.order() == Order::Fortran {
        entry.encoding = entry.encoding.column_major(&shape);
    }
    Ok((entry, bytes.len() as u64))
}

pub(crate) fn read_header(file: &OpenFile<'_>) -> Result<Header> {
    let mut start = vec![0; file.len.min(12 + u64::from(MAX_HEADER_BYTES)) as usize];
    file.read(0, &mut start)?;
    let (entry, data_start) = read_entry(&mut &start[..]).map_err(|what| file.problem(what))?;
    let needed = data_start + entry.bytes();
    if needed > file.len {
        let lacking = needed - file.len;
        return Err(file.problem(format_args!("the file is truncated, and lacks {lacking} bytes")));
    }
    if needed < file.len {
        let surplus = file.len - needed;
        return Err(
            file.problem(format_args!("{surplus} bytes follow the array, perhaps more arrays"))
        );
    }
    Ok(Header { entries: [entry].into(), data_start, metadata: Default::default() })
}

/// NumPy reads `=f4`, `|f4` and `f4` in the machine's byte order, which npyz needs spelled out.
fn with_byte_order(header: &str) -> String {
    let quotes = ['\'', '"'];
    let Some((before, rest)) = header.split_once("descr") else { return header.into() };
    // The first quote closes the key, and the second opens its value.
    let Some((opening, _)) = rest.match_indices(quotes).nth(1) else { return header.into() };
    let (between, code) = rest.split_at(opening + 1);
    let bare = code.trim_start_matches(['=', '|']);
    if !bare.starts_with(['f', 'i', 'u', 'b']) {
        return header.into();
    }
    format!("{before}descr{between}<{bare}")
}

/// npyz parses nested literals by recursion and multiplies the shape unchecked, so a header that
/// could hurt it is refused first.
fn screen(header: &[u8]) -> Result<(), Problem> {
    let text = String::from_utf8_lossy(header);
    if text.contains('[') {
        return Err(Problem::NoNumbers(
            "a structured array has no single dtype; save one of its fields".into(),
        ));
    }
    if text.matches(['(', '{']).count() != 2 {
        return Err(damaged("the npy header is damaged"));
    }
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let mut lengths = shape.split(',').map(str::trim).filter(|length| !length.is_empty());
    let product = lengths
        .try_fold(1u64, |product, length| product.checked_mul(length.parse::<u64>().ok()?.max(1)));
    product.map(drop).ok_or_else(|| damaged("the npy header has an impossible shape"))
}
