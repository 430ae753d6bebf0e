//! What a file holds before its values, and where each tensor's values go.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use aggplan_aggregators::fcv1;
use itertools::Itertools;
use serde_json::json;

use super::OutputLayout;
use crate::{
    Result,
    error::{invalid, require},
    tensors::{npy_dtype_code, safetensors_dtype_code},
};

pub(super) struct Header {
    /// Each offset in the file, and what goes there.
    pub pieces: Vec<(u64, Vec<u8>)>,
    /// Where the values of each segment go.
    pub offsets: Vec<u64>,
}

impl Header {
    /// `offsets` count from the end of the bytes.
    fn before(bytes: Vec<u8>, offsets: Vec<u64>) -> Self {
        Self {
            offsets: offsets.into_iter().map(|offset| bytes.len() as u64 + offset).collect(),
            pieces: vec![(0, bytes)],
        }
    }
}

/// Text and npz have none, since they are written in order.
pub(super) fn header(path: &Path, output: &OutputLayout) -> Result<Option<Header>> {
    let header = match path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .as_str()
    {
        "safetensors" => safetensors(
            output,
            &(0..output.layout.segments.len()).collect_vec(),
            "",
            &output.layout.metadata,
        )
        .map(Some),
        "npz" => (0..output.layout.segments.len())
            .try_for_each(|segment| npy(output, segment).map(drop))
            .map(|()| None),
        "fcv1" => report(output).map(Some),
        "npy" => one_tensor(output)
            .and_then(|()| npy(output, 0))
            .map(|bytes| Some(Header::before(bytes, vec![0]))),
        "csv" | "tsv" => one_tensor(output).map(|()| None),
        _ => Err(invalid!(
            "an output file must end in .safetensors, .npy, .npz, .csv, .tsv or .fcv1, and a model folder in /"
        )),
    };
    header.map_err(|problem| invalid!("{}: {problem}", path.display()))
}

fn one_tensor(output: &OutputLayout) -> Result<()> {
    let (name, tensors) = (&output.name, output.layout.segments.len());
    require!(
        tensors == 1,
        "the output `{name}` has {tensors} tensors; write it to a .safetensors file"
    );
    Ok(())
}

pub(super) fn tensor_name(output: &OutputLayout, segment: usize) -> &str {
    match &output.layout.segments[..] {
        [only] if only.name.is_empty() => &output.name,
        segments => &segments[segment].name,
    }
}

fn report(output: &OutputLayout) -> Result<Header> {
    let (segments, mut end) = (&output.layout.segments, fcv1::MAGIC.len() as u64);
    let mut header =
        Header { pieces: vec![(0, fcv1::MAGIC.into())], offsets: vec![0; segments.len()] };
    for segment in (0..segments.len()).sorted_by_key(|&segment| segments[segment].position) {
        let bytes = output.bytes(segment, u64::MAX);
        let prefix = fcv1::prefix(
            tensor_name(output, segment),
            output.dtype(segment),
            &output.shape(segment),
            bytes,
        )?;
        header.offsets[segment] = end + prefix.len() as u64;
        header.pieces.push((std::mem::replace(&mut end, header.offsets[segment] + bytes), prefix));
    }
    header.pieces.push((end, fcv1::TERMINATOR.into()));
    Ok(header)
}

/// Written here, because the safetensors crate orders metadata differently from run to run.
/// The offsets are for these segments, whose names all start with `prefix` and are written without it.
pub(super) fn safetensors(
    output: &OutputLayout,
    segments: &[usize],
    prefix: &str,
    metadata: &BTreeMap<String, String>,
) -> Result<Header> {
    // The first eight bytes are for the length.
    let mut json = String::from("        {");
    if !metadata.is_empty() {
        json += &format!("\"__metadata__\":{},", json!(metadata));
    }
    let (mut offsets, mut end) = (vec![0; segments.len()], 0);
    // Widest first, so that every tensor is aligned.
    for (at, &segment) in
        segments.iter().enumerate().sorted_by_key(|it| Reverse(output.dtype(*it.1).size()))
    {
        let name = &tensor_name(output, segment)[prefix.len()..];
        require!(name != "__metadata__", "a tensor cannot be named {name:?}");
        let dtype = safetensors_dtype_code(output.dtype(segment));
        let dtype =
            dtype.ok_or_else(|| invalid!("safetensors has no {}", output.dtype(segment)))?;
        (offsets[at], end) = (end, end + output.bytes(segment, u64::MAX));
        let info = json!({ "dtype": dtype, "shape": output.shape(segment), "data_offsets": [offsets[at], end] });
        json += &format!("{}:{info},", json!(name));
    }
    json.pop();
    json.push('}');
    let mut bytes = json.into_bytes();
    bytes.resize(bytes.len().next_multiple_of(8), b' ');
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    Ok(Header::before(bytes, offsets))
}

pub(super) fn npy(output: &OutputLayout, segment: usize) -> Result<Vec<u8>> {
    let code = npy_dtype_code(output.dtype(segment));
    let code =
        code.ok_or_else(|| invalid!("npy has no {}; add --dtype f32", output.dtype(segment)))?;
    let shape: String = output.shape(segment).iter().map(|length| format!("{length},")).collect();
    let dictionary =
        format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The data starts at a multiple of 64, after 10 bytes of prefix and a newline.
    let length = (dictionary.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{dictionary:width$}\n", width = length - 1);
    Ok([&b"\x93NUMPY\x01\x00"[..], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}
