//! The header of a safetensors file: its length as a u64, then that much JSON.

use std::{fmt::Display, sync::Arc};

use itertools::Itertools;
use safetensors::{Dtype, tensor::TensorInfo};
use serde_json::value::RawValue;

use super::{
    Entry, Header,
    float8::Float8,
    limits::{Bounded, MOST_HEADER_BYTES},
};
use crate::{DType, Result, error::invalid, storage::OpenFile};

/// What 64 dimensions take, many times over.
const MOST_INFO_BYTES: usize = 64 << 10;

const DTYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::U16, DType::U16),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::U64, DType::U64),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

const FLOAT8: [(Dtype, Float8); 5] = [
    (Dtype::F8_E4M3, Float8::E4M3),
    (Dtype::F8_E5M2, Float8::E5M2),
    (Dtype::F8_E4M3FNUZ, Float8::E4M3Fnuz),
    (Dtype::F8_E5M2FNUZ, Float8::E5M2Fnuz),
    (Dtype::F8_E8M0, Float8::E8M0),
];

pub(crate) fn dtype_code(dtype: DType) -> Option<Dtype> {
    DTYPES.iter().find(|(_, ours)| *ours == dtype).map(|&(theirs, _)| theirs)
}

/// The checkpoints of one model often have the very same header, which is then parsed once.
#[derive(Default)]
pub(crate) struct HeaderReader {
    last: Option<ParsedHeader>,
}

struct ParsedHeader {
    json: Vec<u8>,
    file_len: u64,
    header: Header,
}

impl HeaderReader {
    pub fn read(&mut self, file: &OpenFile<'_>) -> Result<Header> {
        let json = read_json(file)?;
        let header = match self.last.take() {
            Some(last) if last.json == json && last.file_len == file.len => last.header,
            _ => parse(file, &json)?,
        };
        self.last = Some(ParsedHeader { json, file_len: file.len, header: header.clone() });
        Ok(header)
    }
}

fn read_json(file: &OpenFile<'_>) -> Result<Vec<u8>> {
    let mut start = [0; 9];
    file.read(0, &mut start)?;
    let [length @ .., first] = start;
    let length = u64::from_le_bytes(length);
    if length > MOST_HEADER_BYTES || !(first == b'{' || first.is_ascii_whitespace()) {
        return Err(file.problem(if start.starts_with(b"version h") {
            "this is a Git LFS pointer, not the safetensors file itself"
        } else {
            "this is not a safetensors file, or its header is over the limit of 100 MB"
        }));
    }
    if 8 + length > file.len {
        return Err(file.problem("the file is truncated within its header"));
    }
    let mut json = vec![0; length as usize];
    file.read(8, &mut json)?;
    Ok(json)
}

fn entry(name: &str, dtype: Dtype, shape: &[usize]) -> Result<Entry> {
    if let Some(&(_, format)) = FLOAT8.iter().find(|(theirs, _)| *theirs == dtype) {
        return Entry::of_float8(name, format, shape);
    }
    match DTYPES.iter().find(|(theirs, _)| *theirs == dtype) {
        Some(&(_, ours)) => Entry::new(name, ours, shape),
        None => Err(invalid!("{dtype} is not supported")),
    }
}

/// One tensor at a time: the crate's own `Metadata` takes five times the memory to parse.
fn parse(file: &OpenFile<'_>, json: &[u8]) -> Result<Header> {
    let damaged = |cause| {
        file.problem(format_args!("the safetensors header is damaged or too large: {cause}"))
    };
    let Bounded::<&RawValue>(mut fields) = serde_json::from_slice(json).map_err(damaged)?;
    let metadata = fields.remove("__metadata__").map_or("null", RawValue::get);
    let metadata: Option<Bounded<String>> = serde_json::from_str(metadata).map_err(damaged)?;
    let problem = |name: &str, what: &dyn Display| {
        file.problem(format_args!("tensor {name:?}: {what}")).with_tensor(name)
    };
    let entries = fields.into_iter().map(|(name, info)| {
        if info.get().len() > MOST_INFO_BYTES {
            return Err(problem(&name, &"its description is over the limit of 64 KiB"));
        }
        let TensorInfo { dtype, shape, data_offsets: (start, end) } =
            serde_json::from_str(info.get()).map_err(|cause| problem(&name, &cause))?;
        let entry = entry(&name, dtype, &shape).map_err(|cause| problem(&name, &cause))?;
        if end.checked_sub(start) != Some(entry.bytes() as usize) {
            return Err(problem(&name, &"its offsets do not fit its shape"));
        }
        Ok(Entry { offset: start as u64, ..entry })
    });
    let mut entries: Vec<Entry> = entries.try_collect()?;
    entries.sort_by_key(|entry| (entry.offset, entry.bytes()));
    let data_start = 8 + json.len() as u64;
    let mut end = 0;
    for entry in &entries {
        if entry.offset != end {
            return Err(problem(&entry.name, &"it does not start where the one before it ends"));
        }
        end += entry.bytes();
        if data_start + end > file.len {
            return Err(problem(&entry.name, &"the file is truncated"));
        }
    }
    if let surplus @ 1.. = file.len - data_start - end {
        return Err(file.problem(format_args!("{surplus} bytes follow the last tensor")));
    }
    Ok(Header {
        entries: entries.into(),
        data_start,
        metadata: Arc::new(metadata.map(|Bounded(fields)| fields).unwrap_or_default()),
    })
}
