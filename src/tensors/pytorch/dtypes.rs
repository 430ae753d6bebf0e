//! PyTorch's names for dtypes. The older ones have a class of storage each, and the newer only a name.

use crate::{DType, tensors::float8::Float8};

const STORAGES: [(&str, DType); 10] = [
    ("BoolStorage", DType::Bool),
    ("ByteStorage", DType::U8),
    ("CharStorage", DType::I8),
    ("ShortStorage", DType::I16),
    ("IntStorage", DType::I32),
    ("LongStorage", DType::I64),
    ("HalfStorage", DType::F16),
    ("BFloat16Storage", DType::BF16),
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
];
/// The storages that have no dtype here, with the bytes of an element.
const OTHER_STORAGES: [(&str, usize); 8] = [
    ("UntypedStorage", 1),
    ("ComplexFloatStorage", 8),
    ("ComplexDoubleStorage", 16),
    ("QInt8Storage", 1),
    ("QInt32Storage", 4),
    ("QUInt8Storage", 1),
    ("QUInt4x2Storage", 1),
    ("QUInt2x4Storage", 1),
];
const NAMED: [(&str, DType); 3] =
    [("uint16", DType::U16), ("uint32", DType::U32), ("uint64", DType::U64)];
const FLOAT8: [(&str, Float8); 5] = [
    ("float8_e4m3fn", Float8::E4M3),
    ("float8_e5m2", Float8::E5M2),
    ("float8_e4m3fnuz", Float8::E4M3Fnuz),
    ("float8_e5m2fnuz", Float8::E5M2Fnuz),
    ("float8_e8m0fnu", Float8::E8M0),
];

/// How a pickle tells the dtype of a tensor, by a name in the module `torch`.
#[derive(Clone, Copy)]
pub(crate) enum TorchType {
    Storage(&'static str),
    /// The storage is then untyped.
    Named(&'static str),
}

pub(crate) fn torch_type(dtype: DType) -> Option<TorchType> {
    let name_in = |table: &[(&'static str, DType)]| {
        table.iter().find(|(_, ours)| *ours == dtype).map(|&(name, _)| name)
    };
    name_in(&STORAGES).map(TorchType::Storage).or(name_in(&NAMED).map(TorchType::Named))
}

/// Old files have storages in `torch.cuda` too.
fn find<T: Copy>(table: &[(&str, T)], global: &str) -> Option<T> {
    let name = global.strip_prefix("torch.")?.rsplit('.').next()?;
    table.iter().find(|(known, _)| *known == name).map(|&(_, found)| found)
}

/// That of a class of storage, or of a name such as `torch.uint16`.
pub(super) fn dtype(global: &str) -> Option<DType> {
    find(&STORAGES, global).or(find(&NAMED, global))
}

pub(super) fn float8(global: &str) -> Option<Float8> {
    find(&FLOAT8, global)
}

/// The bytes of an element in a class of storage.
pub(super) fn element_size(class: &str) -> Option<usize> {
    find(&STORAGES, class).map(DType::size).or(find(&OTHER_STORAGES, class))
}
