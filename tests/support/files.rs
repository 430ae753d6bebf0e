//! Writes input files, without the product's own writers.

use std::{
    fs,
    path::{Path, PathBuf},
};

use aggplan::{DType, Tensor, bf16, f16};
use safetensors::{Dtype, tensor::TensorView};

pub fn tensor(name: &str, dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    fn of<T: aggplan::Element>(shape: &[usize], values: &[f64], convert: fn(f64) -> T) -> Tensor {
        Tensor::new(shape, &values.iter().copied().map(convert).collect::<Vec<_>>()).unwrap()
    }
    let tensor = match dtype {
        DType::F16 => of(shape, values, f16::from_f64),
        DType::BF16 => of(shape, values, bf16::from_f64),
        DType::F32 => of(shape, values, |value| value as f32),
        DType::F64 => of(shape, values, |value| value),
        DType::I8 => of(shape, values, |value| value as i8),
        DType::I32 => of(shape, values, |value| value as i32),
        DType::I64 => of(shape, values, |value| value as i64),
        other => panic!("no test makes {other}"),
    };
    tensor.named(name)
}

pub fn floats(tensor: &Tensor) -> Vec<f64> {
    let tile = tensor.as_tile();
    (0..tile.columns()).map(|column| tile.float(0, column)).collect()
}

pub fn safetensors(folder: &Path, name: &str, tensors: &[Tensor]) -> PathBuf {
    let views = tensors.iter().map(|tensor| {
        let dtype: Dtype =
            serde_json::from_value(tensor.dtype().name().to_uppercase().into()).unwrap();
        (tensor.name(), TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes()).unwrap())
    });
    let path = folder.join(format!("{name}.safetensors"));
    fs::write(&path, safetensors::serialize(views, None).unwrap()).unwrap();
    path
}

pub fn npy(
    folder: &Path,
    name: &str,
    tensor: &Tensor,
    is_fortran: bool,
    is_big_endian: bool,
) -> PathBuf {
    let (shape, size) = (tensor.shape(), tensor.dtype().size());
    let code =
        format!("{}{}{size}", if is_big_endian { '>' } else { '<' }, &tensor.dtype().name()[..1]);
    let lengths: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({lengths})}}\n");
    let mut bytes =
        [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes()]
            .concat();
    for mut stored in 0..shape.iter().product() {
        let index = match is_fortran {
            false => stored,
            true => shape.iter().fold(0, |index, length| {
                let digit = stored % length;
                stored /= length;
                index * length + digit
            }),
        };
        let value = tensor.bytes()[index * size..][..size].iter();
        if is_big_endian { bytes.extend(value.rev()) } else { bytes.extend(value) }
    }
    let path = folder.join(format!("{name}.npy"));
    fs::write(&path, bytes).unwrap();
    path
}
