//! What a file holds before its values, and where each tensor's values go.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use aggplan_aggregators::fcv1;
use itertools::Itertools;
use serde_json::json;

use super::{
    OutputLayout, parquet, pytorch,
    target::{FileFormat, Target},
};
use crate::{
    Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    tensors::{npy_dtype_code, safetensors_dtype_code},
};

pub(super) struct Header {
    /// All the bytes of the file that are not values.
    pub pieces: Vec<HeaderPiece>,
    /// Where the values of each segment go.
    pub offsets: Vec<u64>,
}

pub(super) struct HeaderPiece {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Header {
    /// `offsets` count from the end of the bytes.
    fn before(bytes: Vec<u8>, offsets: Vec<u64>) -> Self {
        Self {
            offsets: offsets.into_iter().map(|offset| bytes.len() as u64 + offset).collect(),
            pieces: vec![HeaderPiece { offset: 0, bytes }],
        }
    }
}

impl OutputLayout {
    /// Refuses a sink whose format cannot hold the output.
    pub fn check(&self) -> Result<()> {
        let in_memory = self.sinks.iter().filter(|sink| sink.path().is_none()).count();
        require!(in_memory <= 1, "the output `{}` is sent to memory twice", self.name);
        for sink in &self.sinks {
            match &sink.target {
                Target::File(path) => drop(header(path, self)?),
                Target::Folder(path) => require!(
                    self.layout.is_checkpoint,
                    "{}: only a result of checkpoints can be a model folder",
                    path.display()
                ),
                Target::Memory { .. } => {}
            }
        }
        Ok(())
    }
}

/// Tables and zips have none, since they are written in order.
pub(super) fn header(path: &Path, output: &OutputLayout) -> Result<Option<Header>> {
    let header = match FileFormat::of_path(path) {
        Some(format) => of_format(format, output),
        None => Err(invalid!(
            "an output file must end in .safetensors, .npy, .npz, .pt, .parquet, .csv, .tsv or .fcv1, and a model folder in /"
        )),
    };
    header.map_err(|problem| problem.within(path.display().to_string()))
}

fn of_format(format: FileFormat, output: &OutputLayout) -> Result<Option<Header>> {
    match format {
        FileFormat::Safetensors => {
            safetensors(output, &output.segments().collect_vec(), "", &output.layout.metadata)
                .map(Some)
        }
        FileFormat::Fcv1 => report(output).map(Some),
        FileFormat::Npy => {
            check_one_tensor(output)?;
            Ok(Some(Header::before(npy(output, 0)?, vec![0])))
        }
        FileFormat::Npz => {
            for segment in output.segments() {
                npy(output, segment)?;
            }
            Ok(None)
        }
        FileFormat::PyTorch => {
            for segment in output.segments() {
                pytorch::type_of(output.dtype(segment))?;
            }
            Ok(None)
        }
        FileFormat::Parquet => {
            check_is_table(output)?;
            parquet::check(output)?;
            Ok(None)
        }
        FileFormat::Text { .. } => {
            check_is_table(output)?;
            Ok(None)
        }
    }
}

fn check_is_table(output: &OutputLayout) -> Result<()> {
    if output.tensor_titles.is_some() { Ok(()) } else { check_one_tensor(output) }
}

fn check_one_tensor(output: &OutputLayout) -> Result<()> {
    let tensors = output.layout.segments.len();
    require!(
        tensors == 1,
        "the output `{}` has {tensors} tensors; write it to a .safetensors file",
        output.name
    );
    Ok(())
}

/// A federated-compute report, in which each tensor follows a prefix of its own.
fn report(output: &OutputLayout) -> Result<Header> {
    let mut pieces = vec![HeaderPiece { offset: 0, bytes: fcv1::MAGIC.into() }];
    let mut offsets = vec![0; output.layout.segments.len()];
    let mut end = fcv1::MAGIC.len() as u64;
    for segment in output.segments_as_given() {
        let bytes = output.bytes(segment);
        let name = output.tensor_name(segment);
        let prefix = fcv1::prefix(name, output.dtype(segment), &output.shape(segment), bytes)?;
        offsets[segment] = end + prefix.len() as u64;
        pieces.push(HeaderPiece { offset: end, bytes: prefix });
        end = offsets[segment] + bytes;
    }
    pieces.push(HeaderPiece { offset: end, bytes: fcv1::TERMINATOR.into() });
    Ok(Header { pieces, offsets })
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
    let mut offsets = vec![0; segments.len()];
    let mut end = 0;
    // Widest first, so that every tensor is aligned.
    let size = |at: &usize| Reverse(output.dtype(segments[*at]).size());
    for at in (0..segments.len()).sorted_by_key(size) {
        let segment = segments[at];
        let name = &output.tensor_name(segment)[prefix.len()..];
        require!(name != "__metadata__", "a tensor cannot be named {name:?}");
        let dtype = safetensors_dtype_code(output.dtype(segment));
        let dtype =
            dtype.ok_or_else(|| invalid!("safetensors has no {}", output.dtype(segment)))?;
        offsets[at] = end;
        end += output.bytes(segment);
        let shape = output.shape(segment);
        let info = json!({ "dtype": dtype, "shape": shape, "data_offsets": [offsets[at], end] });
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
    let dtype = output.dtype(segment);
    let Some(code) = npy_dtype_code(dtype) else {
        let problem =
            diagnostic!(format!("npy has no {dtype}; add "), JobOption::Dtype.set_to("f32"));
        return Err(Error::invalid(problem).with_tensor(&output.layout.segments[segment].name));
    };
    let shape: String = output.shape(segment).iter().map(|length| format!("{length},")).collect();
    let dictionary =
        format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The data starts at a multiple of 64, after 10 bytes of prefix and a newline.
    let length = (dictionary.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{dictionary:width$}\n", width = length - 1);
    Ok([&b"\x93NUMPY\x01\x00"[..], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}
