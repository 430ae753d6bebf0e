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
    fn skip(&mut self, len: u64) -> Result<Range<u64>> {
        require!(
            len <= self.rest.end - self.rest.start,
            "the report is cut short after byte {}",
            self.rest.start
        );
        self.rest.start += len;
        Ok(self.rest.start - len..self.rest.start)
    }

    fn bytes(&mut self, len: u64) -> Result<Vec<u8>, E> {
        let (range, mut bytes) = (self.skip(len)?, vec![0; len as usize]);
        (self.read)(range.start, &mut bytes).map(|()| bytes)
    }

    fn varint(&mut self) -> Result<u64, E> {
        let mut bytes = [0; 10];
        let bytes = &mut bytes[..(self.rest.end - self.rest.start).min(10) as usize];
        (self.read)(self.rest.start, bytes)?;
        let len =
            bytes.iter().position(|byte| byte & 0x80 == 0).map_or(u64::MAX, |last| last as u64 + 1);
        self.skip(len)?;
        Ok(bytes[..len as usize]
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    /// What follows its length.
    fn part(&mut self) -> Result<Cursor<'_, 'r, E>, E> {
        let len = self.varint()?;
        Ok(Cursor { rest: self.skip(len)?, read: self.read })
    }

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
                0x08 => shape.push(self.varint()? as usize),
                0x0a => {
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
        let (mut code, mut shape, mut content) = (0, Vec::new(), 0..0);
        while !self.rest.is_empty() {
            match self.varint()? {
                0x08 => code = self.varint()?,
                0x12 => self.part()?.dimensions(&mut shape)?,
                0x22 => content = self.part()?.rest,
                tag => self.pass_over(tag)?,
            }
        }
        let &(dtype, _) = CODES
            .iter()
            .find(|it| it.1 == code)
            .ok_or_else(|| invalid!("tensor {name:?} has the unknown dtype {code}"))?;
        let count = shape
            .iter()
            .try_fold(1u64, |count, &length| count.checked_mul(u64::try_from(length as i64).ok()?));
        let (needed, len) = (
            count.and_then(|count| count.checked_mul(dtype.size() as u64)),
            content.end - content.start,
        );
        if shape.len() > MOST_DIMENSIONS
            || needed.is_none_or(|needed| needed > len || needed < len && dtype != DType::String)
        {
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
    let (mut report, mut entries) = (Cursor { read: &mut read, rest: 0..len }, Vec::new());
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
    let tensors = entries(report.len() as u64, copy)?.into_iter().map(
        |Entry { name, dtype, shape, content }| {
            let of = |range: Range<u64>| &report[range.start as usize..range.end as usize];
            if dtype != DType::String {
                let mut data = Buffer::default();
                data.reuse(of(content.clone()).len()).copy_from_slice(of(content));
                return Ok(Tensor::from_buffer(dtype, &shape, data)?.named(name));
            }
            let mut content = Cursor { read: &mut copy, rest: content };
            let lengths: Vec<_> =
                (0..shape.iter().product()).map(|_| content.varint()).collect::<Result<_>>()?;
            let strings: Vec<_> =
                lengths.into_iter().map(|len| content.skip(len).map(of)).collect::<Result<_>>()?;
            Ok(Tensor::of_strings(&shape, &strings)?.named(name))
        },
    );
    tensors.collect()
}

fn varint(value: u64) -> impl Iterator<Item = u8> {
    let len = value.max(1).ilog2() / 7 + 1;
    (0..len).map(move |at| (value >> (7 * at)) as u8 & 0x7f | u8::from(at + 1 < len) << 7)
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
    let &(_, code) =
        CODES.iter().find(|it| it.0 == dtype).ok_or_else(|| invalid!("a report has no {dtype}"))?;
    let field = |tag: u8, bytes: Vec<u8>| {
        [tag].into_iter().chain(varint(bytes.len() as u64)).chain(bytes).collect::<Vec<_>>()
    };
    let dimensions: Vec<u8> = shape.iter().flat_map(|&length| varint(length as u64)).collect();
    let mut message = [
        vec![0x08, code as u8],
        field(0x12, if shape.is_empty() { dimensions } else { field(0x0a, dimensions) }),
    ]
    .concat();
    message.extend([0x22].into_iter().chain(varint(content_bytes)).filter(|_| content_bytes > 0));
    Ok(varint(name.len() as u64)
        .chain(name.bytes())
        .chain(varint(message.len() as u64 + content_bytes))
        .chain(message)
        .collect())
}

/// A report of named tensors.
pub fn write(tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut report = MAGIC.to_vec();
    for tensor in tensors {
        let strings =
            tensor.elements().take(if tensor.dtype() == DType::String { usize::MAX } else { 0 });
        let lengths: Vec<u8> = strings.flat_map(|string| varint(string.len() as u64)).collect();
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
