//! The client reports of Google's federated-compute, which start with `FCv1`.
//!
//! Each tensor is its name and a `TensorProto`, both after their lengths as varints. Of the message,
//! field 1 is the dtype, 2 the shape, and 4 the values. A length of 0 ends the report.

use alloc::{string::String, vec, vec::Vec};
use core::ops::Range;

use crate::{
    Buffer, DType, Error, Result, Tensor,
    error::{invalid, require},
};

/// The first bytes of a report.
#[doc(hidden)]
pub const MAGIC: &[u8; 4] = b"FCv1";
/// The last bytes of a report that is written here.
#[doc(hidden)]
pub const TERMINATOR: [u8; 4] = [0; 4];

const CODES: [(DType, u64); 6] = [
    (DType::F32, 1),
    (DType::F64, 2),
    (DType::I32, 3),
    (DType::String, 7),
    (DType::I64, 9),
    (DType::U64, 23),
];

/// The tags of the fields of a `TensorProto`.
const DTYPE_TAG: u64 = 0x08;
const SHAPE_TAG: u64 = 0x12;
const CONTENT_TAG: u64 = 0x22;
/// The tags within its shape: of one dimension, and of several that are packed.
const DIMENSION_TAG: u64 = 0x08;
const DIMENSIONS_TAG: u64 = 0x0a;

const MOST_NAME_BYTES: u64 = 1 << 16;
const MOST_DIMENSIONS: usize = 64;
const MOST_TENSORS: usize = 500_000;

/// Where a tensor lies in a report.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Its dtype.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its values: little-endian numbers, or the lengths of strings and then their bytes.
    pub content: Range<u64>,
}

/// Fills a buffer with the bytes from an offset on.
type Read<'r, E> = dyn FnMut(u64, &mut [u8]) -> Result<(), E> + 'r;

/// What is left of a report or of a message in it.
struct Cursor<'c, 'r, E> {
    read: &'c mut Read<'r, E>,
    rest: Range<u64>,
}

impl<'r, E: From<Error>> Cursor<'_, 'r, E> {
    fn cut_short(&self) -> Error {
        invalid!("the report is cut short after byte {}", self.rest.start)
    }

    /// Moves past so many bytes, and returns where they are.
    fn skip(&mut self, len: u64) -> Result<Range<u64>> {
        if len > self.rest.end - self.rest.start {
            return Err(self.cut_short());
        }
        self.rest.start += len;
        Ok(self.rest.start - len..self.rest.start)
    }

    fn bytes(&mut self, len: u64) -> Result<Vec<u8>, E> {
        let range = self.skip(len)?;
        let mut bytes = vec![0; len as usize];
        (self.read)(range.start, &mut bytes)?;
        Ok(bytes)
    }

    fn varint(&mut self) -> Result<u64, E> {
        let mut bytes = [0; 10];
        let bytes = &mut bytes[..(self.rest.end - self.rest.start).min(10) as usize];
        (self.read)(self.rest.start, bytes)?;
        let last =
            bytes.iter().position(|byte| byte & 0x80 == 0).ok_or_else(|| self.cut_short())?;
        self.skip(last as u64 + 1)?;
        Ok(bytes[..=last].iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    /// What follows its length.
    fn part(&mut self) -> Result<Cursor<'_, 'r, E>, E> {
        let len = self.varint()?;
        Ok(Cursor { rest: self.skip(len)?, read: self.read })
    }

    /// Skips the value of a field, by the wire type in its tag.
    fn pass_over(&mut self, tag: u64) -> Result<(), E> {
        match tag & 7 {
            0 => _ = self.varint()?,
            1 => _ = self.skip(8)?,
            2 => _ = self.part()?,
            5 => _ = self.skip(4)?,
            _ => {
                return Err(
                    invalid!("the report is damaged before byte {}", self.rest.start).into()
                );
            }
        }
        Ok(())
    }

    fn dimensions(&mut self, shape: &mut Vec<usize>) -> Result<(), E> {
        while !self.rest.is_empty() && shape.len() <= MOST_DIMENSIONS {
            match self.varint()? {
                DIMENSION_TAG => shape.push(self.varint()? as usize),
                DIMENSIONS_TAG => {
                    let mut packed = self.part()?;
                    while !packed.rest.is_empty() && shape.len() <= MOST_DIMENSIONS {
                        shape.push(packed.varint()? as usize);
                    }
                }
                tag => self.pass_over(tag)?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, name: String) -> Result<Entry, E> {
        let mut code = 0;
        let mut shape = Vec::new();
        let mut content = 0..0;
        while !self.rest.is_empty() {
            match self.varint()? {
                DTYPE_TAG => code = self.varint()?,
                SHAPE_TAG => self.part()?.dimensions(&mut shape)?,
                CONTENT_TAG => content = self.part()?.rest,
                tag => self.pass_over(tag)?,
            }
        }
        let &(dtype, _) = CODES
            .iter()
            .find(|&&(_, known)| known == code)
            .ok_or_else(|| invalid!("tensor {name:?} has the unknown dtype {code}"))?;
        let count = shape
            .iter()
            .try_fold(1u64, |count, &length| count.checked_mul(u64::try_from(length as i64).ok()?));
        let needed = count.and_then(|count| count.checked_mul(dtype.size() as u64));
        let len = content.end - content.start;
        // Strings take at least a byte each, for their lengths.
        let fits =
            needed.is_some_and(|needed| needed == len || needed < len && dtype == DType::String);
        if shape.len() > MOST_DIMENSIONS || !fits {
            return Err(invalid!(
                "tensor {name:?} has {len} bytes, which are not {dtype} of shape {shape:?}"
            )
            .into());
        }
        Ok(Entry { name, dtype, shape, content })
    }
}

/// Finds the tensors of a report of `len` bytes, without reading their values.
#[doc(hidden)]
pub fn entries<E: From<Error>>(
    len: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<Vec<Entry>, E> {
    let mut report = Cursor { read: &mut read, rest: 0..len };
    let mut entries = Vec::new();
    if len < 4 || report.bytes(4)? != MAGIC {
        return Err(
            invalid!("this is not a federated-compute report, which starts with FCv1").into()
        );
    }
    while !report.rest.is_empty() {
        let name = match report.varint()? {
            0 => break,
            len @ ..=MOST_NAME_BYTES => String::from_utf8(report.bytes(len)?).ok(),
            _ => None,
        };
        let name = name.ok_or_else(|| {
            invalid!("the name of tensor {} is not UTF-8 of up to 64 KiB", entries.len())
        })?;
        if entries.len() == MOST_TENSORS {
            return Err(invalid!("it is over the limit of 500,000 tensors").into());
        }
        entries.push(report.part()?.entry(name)?);
    }
    let mut names: Vec<_> = entries.iter().map(|entry| &entry.name).collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(twice) => Err(invalid!("the report has two tensors {:?}", twice[0]).into()),
        None => Ok(entries),
    }
}

/// The named tensors of a report.
pub fn read(report: &[u8]) -> Result<Vec<Tensor>> {
    let mut copy = |offset: u64, into: &mut [u8]| {
        into.copy_from_slice(&report[offset as usize..][..into.len()]);
        Ok::<_, Error>(())
    };
    let bytes_at = |range: Range<u64>| &report[range.start as usize..range.end as usize];
    let mut tensors = Vec::new();
    for Entry { name, dtype, shape, content } in entries(report.len() as u64, copy)? {
        let tensor = if dtype == DType::String {
            let mut content = Cursor { read: &mut copy, rest: content };
            let lengths: Vec<_> =
                (0..shape.iter().product()).map(|_| content.varint()).collect::<Result<_>>()?;
            let strings: Vec<_> = lengths
                .into_iter()
                .map(|len| content.skip(len).map(bytes_at))
                .collect::<Result<_>>()?;
            Tensor::of_strings(&shape, &strings)?
        } else {
            let bytes = bytes_at(content);
            let mut data = Buffer::default();
            data.reuse(bytes.len()).copy_from_slice(bytes);
            Tensor::from_buffer(dtype, &shape, data)?
        };
        tensors.push(tensor.named(name));
    }
    Ok(tensors)
}

fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a field of a message: its tag, its length and its bytes.
fn push_field(out: &mut Vec<u8>, tag: u64, bytes: &[u8]) {
    push_varint(out, tag);
    push_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn shape_message(shape: &[usize]) -> Vec<u8> {
    let mut dimensions = Vec::new();
    for &length in shape {
        push_varint(&mut dimensions, length as u64);
    }
    let mut message = Vec::new();
    if !shape.is_empty() {
        push_field(&mut message, DIMENSIONS_TAG, &dimensions);
    }
    message
}

/// All that stands before the `content_bytes` bytes of a tensor's values.
#[doc(hidden)]
pub fn prefix(name: &str, dtype: DType, shape: &[usize], content_bytes: u64) -> Result<Vec<u8>> {
    require!(
        (1..=MOST_NAME_BYTES).contains(&(name.len() as u64)),
        "a tensor of a report needs a name of up to 64 KiB"
    );
    require!(
        content_bytes < 1 << 31,
        "tensor {name:?} has more than the 2 GiB that a report allows"
    );
    let &(_, code) = CODES
        .iter()
        .find(|&&(known, _)| known == dtype)
        .ok_or_else(|| invalid!("a report has no {dtype}"))?;
    let mut message = Vec::new();
    push_varint(&mut message, DTYPE_TAG);
    push_varint(&mut message, code);
    push_field(&mut message, SHAPE_TAG, &shape_message(shape));
    if content_bytes > 0 {
        push_varint(&mut message, CONTENT_TAG);
        push_varint(&mut message, content_bytes);
    }
    let mut prefix = Vec::new();
    push_varint(&mut prefix, name.len() as u64);
    prefix.extend_from_slice(name.as_bytes());
    push_varint(&mut prefix, message.len() as u64 + content_bytes);
    prefix.extend_from_slice(&message);
    Ok(prefix)
}

/// A report of named tensors.
pub fn write(tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut report = MAGIC.to_vec();
    for tensor in tensors {
        let mut lengths = Vec::new();
        if tensor.dtype() == DType::String {
            for string in tensor.elements() {
                push_varint(&mut lengths, string.len() as u64);
            }
        }
        report.extend(prefix(
            tensor.name(),
            tensor.dtype(),
            tensor.shape(),
            (lengths.len() + tensor.bytes().len()) as u64,
        )?);
        report.extend(lengths.iter().chain(tensor.bytes()));
    }
    report.extend(TERMINATOR);
    Ok(report)
}
