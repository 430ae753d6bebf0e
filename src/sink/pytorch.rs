//! An output as `torch.save` writes a dict of tensors: a zip of a pickle, and a storage for each tensor.

use super::{OutputLayout, archive::Archive};
use crate::{
    DType, Result,
    error::invalid,
    tensors::pytorch::{TorchType, torch_type},
};

/// What PyTorch needs to map a storage into memory.
const ALIGNMENT: u16 = 64;
/// PyTorch takes any name for the one folder in the zip.
const ROOT: &str = "archive";
/// Enough for the pickle of any one tensor, beside its name.
const MOST_PICKLE_BYTES: u64 = 2048;

/// The opcodes of protocol 2 that are used, by their names in Python's `pickletools`.
mod opcode {
    pub const PROTO: u8 = 0x80;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const TUPLE: u8 = b't';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const EMPTY_DICT: u8 = b'}';
    pub const SETITEM: u8 = b's';
    pub const GLOBAL: u8 = b'c';
    pub const REDUCE: u8 = b'R';
    pub const BINPERSID: u8 = b'Q';
    pub const BINUNICODE: u8 = b'X';
    pub const BININT: u8 = b'J';
    pub const LONG1: u8 = 0x8a;
    pub const NEWFALSE: u8 = 0x89;
}

pub(super) fn type_of(dtype: DType) -> Result<TorchType> {
    torch_type(dtype).ok_or_else(|| invalid!("PyTorch has no {dtype}"))
}

pub(super) fn write(output: &OutputLayout, archive: &mut Archive<'_>) -> Result<()> {
    let most_bytes = |segment| output.tensor_name(segment).len() as u64 + MOST_PICKLE_BYTES;
    archive.start_member(
        &format!("{ROOT}/data.pkl"),
        output.segments().map(most_bytes).sum(),
        1,
    )?;
    archive.write(&[opcode::PROTO, 2, opcode::EMPTY_DICT])?;
    for segment in output.segments_as_given() {
        archive.write(&item(output, segment)?)?;
    }
    archive.write(&[opcode::STOP])?;
    for (name, text) in [("byteorder", "little"), ("version", "3\n")] {
        archive.start_member(&format!("{ROOT}/{name}"), text.len() as u64, 1)?;
        archive.write(text.as_bytes())?;
    }
    for segment in output.segments_as_given() {
        if storage_of(output, segment) == segment {
            let name = format!("{ROOT}/data/{segment}");
            archive.start_member(&name, output.bytes(segment), ALIGNMENT)?;
            archive.write_values(segment)?;
        }
    }
    Ok(())
}

/// The segment whose storage has the values. Tied tensors share one, and so are tied when they are loaded.
fn storage_of(output: &OutputLayout, segment: usize) -> usize {
    output.tied.iter().find(|tied| tied.copy == segment).map_or(segment, |tied| tied.source)
}

/// The opcodes that put one tensor into the dict.
fn item(output: &OutputLayout, segment: usize) -> Result<Vec<u8>> {
    let torch_type = type_of(output.dtype(segment))?;
    let shape = output.shape(segment);
    let key = storage_of(output, segment).to_string();
    let mut pickle = Pickler::default();
    pickle.text(output.tensor_name(segment));
    match torch_type {
        TorchType::Storage(class) => {
            pickle.global("torch._utils", "_rebuild_tensor_v2");
            pickle.put(opcode::MARK);
            pickle.storage("torch", class, &key, output.len(segment));
        }
        TorchType::Named(_) => {
            pickle.global("torch._utils", "_rebuild_tensor_v3");
            pickle.put(opcode::MARK);
            pickle.storage("torch.storage", "UntypedStorage", &key, output.bytes(segment));
        }
    }
    let offset = 0;
    pickle.integer(offset);
    pickle.integers(&shape);
    pickle.integers(&row_major_strides(&shape));
    // It needs no gradient, and has no hooks.
    pickle.put(opcode::NEWFALSE);
    pickle.global("collections", "OrderedDict");
    pickle.put(opcode::EMPTY_TUPLE);
    pickle.put(opcode::REDUCE);
    if let TorchType::Named(name) = torch_type {
        pickle.global("torch", name);
    }
    pickle.put(opcode::TUPLE);
    pickle.put(opcode::REDUCE);
    pickle.put(opcode::SETITEM);
    Ok(pickle.bytes)
}

fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().map(|&len| len.max(1)).product()).collect()
}

#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
}

impl Pickler {
    fn put(&mut self, opcode: u8) {
        self.bytes.push(opcode);
    }

    fn text(&mut self, text: &str) {
        self.put(opcode::BINUNICODE);
        self.bytes.extend((text.len() as u32).to_le_bytes());
        self.bytes.extend(text.bytes());
    }

    fn global(&mut self, module: &str, name: &str) {
        self.put(opcode::GLOBAL);
        self.bytes.extend(format!("{module}\n{name}\n").bytes());
    }

    fn integer(&mut self, number: u64) {
        if let Ok(short) = i32::try_from(number) {
            self.put(opcode::BININT);
            self.bytes.extend(short.to_le_bytes());
        } else {
            self.put(opcode::LONG1);
            self.bytes.push(size_of::<u64>() as u8);
            self.bytes.extend(number.to_le_bytes());
        }
    }

    fn integers(&mut self, numbers: &[usize]) {
        self.put(opcode::MARK);
        for &number in numbers {
            self.integer(number as u64);
        }
        self.put(opcode::TUPLE);
    }

    /// The id by which the loader finds a storage of so many elements in the zip.
    fn storage(&mut self, module: &str, class: &str, key: &str, elements: u64) {
        self.put(opcode::MARK);
        self.text("storage");
        self.global(module, class);
        self.text(key);
        self.text("cpu");
        self.integer(elements);
        self.put(opcode::TUPLE);
        self.put(opcode::BINPERSID);
    }
}
