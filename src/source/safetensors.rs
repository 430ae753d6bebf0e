//! The header of a safetensors file: its length as a u64, then that much JSON.

use std::fs::File;

use itertools::Itertools;
use safetensors::{Dtype, tensor::Metadata};

use super::{Entry, Header, file::InputFile};
use crate::{DType, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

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

pub(crate) fn dtype_code(dtype: DType) -> Option<Dtype> {
    DTYPES.iter().find(|(_, ours)| *ours == dtype).map(|&(theirs, _)| theirs)
}

/// The checkpoints of one model often have the very same header, which is then parsed once.
#[derive(Default)]
pub(super) struct HeaderReader {
    /// The last header's JSON, the length of its file, and what it says.
    last: Option<(Vec<u8>, u64, Header)>,
}

impl HeaderReader {
    pub fn read(&mut self, file: &InputFile, handle: &File) -> Result<Header> {
        let json = read_json(file, handle)?;
        let header = match self.last.take() {
            Some((last, len, header)) if last == json && len == file.len => header,
            _ => parse(file, &json)?,
        };
        self.last = Some((json, file.len, header.clone()));
        Ok(header)
    }
}

fn read_json(file: &InputFile, handle: &File) -> Result<Vec<u8>> {
    let mut start = [0; 9];
    file.read(handle, 0, &mut start)?;
    let [length @ .., first] = start;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES || !(first == b'{' || first.is_ascii_whitespace()) {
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
    file.read(handle, 8, &mut json).map(|()| json)
}

fn parse(file: &InputFile, json: &[u8]) -> Result<Header> {
    let data_start = 8 + json.len() as u64;
    // This also checks that each tensor's bytes fit its shape, and that there are no gaps.
    let header: Metadata = serde_json::from_slice(json).map_err(|cause| {
        file.problem(format_args!("the safetensors header is damaged: {cause}"))
    })?;
    let data_len = file.len - data_start;
    let tensors = header.tensors().into_iter().sorted_by(|(a, a_info), (b, b_info)| {
        (a_info.data_offsets, a).cmp(&(b_info.data_offsets, b))
    });
    let entries = tensors.map(|(name, info)| {
        let problem = |what: String| file.problem(format_args!("tensor {name:?}: {what}"));
        let found = DTYPES.iter().find(|(theirs, _)| *theirs == info.dtype);
        let &(_, dtype) =
            found.ok_or_else(|| problem(format!("{} is not supported", info.dtype)))?;
        if info.data_offsets.1 as u64 > data_len {
            let missing = header.data_len() as u64 - data_len;
            return Err(problem(format!("the file is truncated, and lacks {missing} bytes")));
        }
        let entry =
            Entry::new(&name, dtype, &info.shape).map_err(|cause| problem(cause.to_string()))?;
        Ok(Entry { offset: info.data_offsets.0 as u64, ..entry })
    });
    let entries = entries.try_collect()?;
    if let surplus @ 1.. = data_len - header.data_len() as u64 {
        return Err(file.problem(format_args!("{surplus} bytes follow the last tensor")));
    }
    let metadata = header.metadata().clone().into_iter().flatten().collect();
    Ok(Header { entries, data_start, metadata })
}
