//! What a file holds before its values, and where each tensor's values go.

use std::{cmp::Reverse, path::Path};

use itertools::Itertools;
use serde_json::json;

use super::OutputLayout;
use crate::{
    Result,
    error::{invalid, require},
    source::{npy_dtype_code, safetensors_dtype_code},
};

pub(super) struct Header {
    pub bytes: Vec<u8>,
    /// For each segment, from the end of the header.
    pub offsets: Vec<u64>,
}

pub(super) fn header(path: &Path, output: &OutputLayout) -> Result<Header> {
    let header =
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "safetensors" => safetensors(output),
            "npy" => npy(output),
            _ => Err(invalid!("an output file must end in .safetensors or .npy")),
        };
    header.map_err(|problem| invalid!("{}: {problem}", path.display()))
}

/// Written here, because the safetensors crate orders metadata differently from run to run.
fn safetensors(output: &OutputLayout) -> Result<Header> {
    let (segments, metadata) = (&output.layout.segments, &output.layout.metadata);
    // The first eight bytes are for the length.
    let mut json = String::from("        {");
    if !metadata.is_empty() {
        json += &format!("\"__metadata__\":{},", json!(**metadata));
    }
    let (mut offsets, mut end) = (vec![0; segments.len()], 0);
    // Widest first, so that every tensor is aligned.
    for segment in
        (0..segments.len()).sorted_by_key(|&segment| Reverse(output.dtype(segment).size()))
    {
        let name =
            Some(&segments[segment].name).filter(|name| !name.is_empty()).unwrap_or(&output.name);
        require!(name != "__metadata__", "a tensor cannot be named {name:?}");
        let dtype = safetensors_dtype_code(output.dtype(segment));
        let dtype =
            dtype.ok_or_else(|| invalid!("safetensors has no {}", output.dtype(segment)))?;
        (offsets[segment], end) = (end, end + output.bytes(segment, u64::MAX));
        let info = json!({ "dtype": dtype, "shape": output.shape(segment), "data_offsets": [offsets[segment], end] });
        json += &format!("{}:{info},", json!(name));
    }
    json.pop();
    json.push('}');
    let mut bytes = json.into_bytes();
    bytes.resize(bytes.len().next_multiple_of(8), b' ');
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    Ok(Header { bytes, offsets })
}

fn npy(output: &OutputLayout) -> Result<Header> {
    let (name, tensors) = (&output.name, output.layout.segments.len());
    require!(
        tensors == 1,
        "the output `{name}` has {tensors} tensors; write it to a .safetensors file"
    );
    let code = npy_dtype_code(output.dtype(0));
    let code = code.ok_or_else(|| invalid!("npy has no {}; add --dtype f32", output.dtype(0)))?;
    let shape: String = output.shape(0).iter().map(|length| format!("{length},")).collect();
    let dictionary =
        format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The data starts at a multiple of 64, after 10 bytes of prefix and a newline.
    let length = (dictionary.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{dictionary:width$}\n", width = length - 1);
    Ok(Header {
        bytes: [&b"\x93NUMPY\x01\x00"[..], &(length as u16).to_le_bytes(), text.as_bytes()]
            .concat(),
        offsets: vec![0],
    })
}
