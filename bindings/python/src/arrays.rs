//! NumPy arrays as tensors, and results as NumPy arrays. Neither way copies.

use std::borrow::Cow;

use aggplan::{DType, Outputs, Tensor, TensorRef, aggregators::Buffer};
use numpy::{
    PyArray1, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, ndarray::ArrayView1,
};
use pyo3::prelude::*;

use crate::errors::{InputError, raised};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The names of a row's tensors, and their arrays.
pub type Row<'py> = (Vec<String>, Vec<Array<'py>>);

pub fn dtype(name: &str, array: &Array<'_>) -> PyResult<DType> {
    let descriptor = array.dtype();
    let kind = descriptor.kind();
    let size = descriptor.itemsize();
    let is_it = |dtype: &DType| match dtype {
        DType::Bool => kind == b'b',
        DType::BF16 => kind == b'V' && size == 2 && descriptor.to_string().contains("bfloat16"),
        _ => kind == dtype.name().as_bytes()[0] && size == dtype.size(),
    };
    let is_swapped = descriptor.is_native_byteorder() == Some(false);
    let found = if is_swapped { None } else { DType::ALL.iter().copied().find(is_it) };
    found.ok_or_else(|| {
        let noun = if name.is_empty() { "an array".into() } else { format!("tensor {name:?}") };
        InputError::new_err(format!(
            "{noun} has the dtype {descriptor}, and must hold floats, integers or booleans"
        ))
    })
}

pub fn bytes<'a>(array: &'a Array<'_>) -> PyResult<&'a [u8]> {
    if !array.is_contiguous() {
        return Err(InputError::new_err("an array is not contiguous"));
    } else if array.is_empty() {
        return Ok(&[]);
    }
    // SAFETY: a contiguous array has this many bytes at its pointer. NumPy neither frees nor moves them while
    // there is a reference to it. Writing to an input during a run is ruled out by the package's manual.
    #[expect(unsafe_code)]
    Ok(unsafe {
        std::slice::from_raw_parts(
            (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast(),
            array.len() * array.dtype().itemsize(),
        )
    })
}

/// The arrays that some tensors borrow from. It must outlive all that was made of those.
#[derive(Default)]
pub struct Lenders(Vec<Py<PyUntypedArray>>);

impl Lenders {
    pub fn lend(&mut self, name: &str, array: &Array<'_>) -> PyResult<TensorRef<'static>> {
        self.0.push(array.clone().unbind());
        // SAFETY: `self` now holds the array. Each struct with a source, a job or a plan has its `Lenders`, or what
        // holds them, as a later field, so they are dropped after it.
        #[expect(unsafe_code)]
        let bytes: &'static [u8] = unsafe { &*std::ptr::from_ref(bytes(array)?) };
        let tensor =
            TensorRef::of_bytes(name, dtype(name, array)?, array.shape(), bytes).map_err(raised)?;
        Ok(if array.is_c_contiguous() { tensor } else { tensor.column_major() })
    }
}

/// The base of a result's array.
#[pyclass(frozen)]
struct Owner {
    _values: Buffer,
}

/// A tensor's name, dtype, shape and bytes.
type Given<'py> = (String, &'static str, Vec<usize>, Bound<'py, PyArray1<u8>>);

fn given(py: Python<'_>, tensor: Tensor) -> PyResult<Given<'_>> {
    let name = tensor.name().into();
    let dtype = tensor.dtype().name();
    let shape = tensor.shape().into();
    let mut values = tensor.into_buffer();
    let len = values.len();
    let start = values.as_mut_ptr();
    let owner = Bound::new(py, Owner { _values: values })?;
    // SAFETY: moving a buffer does not move its bytes, and the owner never touches them. The array holds the owner.
    #[expect(unsafe_code)]
    let bytes = unsafe {
        PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(len, start), owner.into_any())
    };
    Ok((name, dtype, shape, bytes))
}

/// An output's name and tensors, the names of its columns, its list, and each field of its keys.
type Output<'py> = (String, Vec<Given<'py>>, Vec<String>, Option<List>, Vec<(String, Keys)>);
/// The name and the numbers of a parameter.
type List = (String, Vec<f64>);

/// One field of the keys of the groups. A million Python strings take longer than their sums.
#[pyclass(frozen, module = "aggplan._native")]
pub struct Keys {
    texts: Tensor,
    are_null: Vec<bool>,
}

impl Keys {
    fn of(output: &aggplan::Output, column: usize) -> Self {
        let are_null = output.key_values(column).map(|key| key.is_none()).collect();
        Self { texts: output.keys()[column].clone(), are_null }
    }

    /// The key of each group, or nothing where it is null.
    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let keys = self.texts.elements().zip(&self.are_null);
        keys.map(|(text, is_null)| (!is_null).then_some(text))
    }
}

#[pymethods]
impl Keys {
    fn texts(&self) -> Vec<Option<Cow<'_, str>>> {
        self.values().map(|key| key.map(String::from_utf8_lossy)).collect()
    }
}

/// Few callers look at it, so it becomes JSON only then.
#[pyclass(frozen, module = "aggplan._native")]
pub struct Report(aggplan::Report);

#[pymethods]
impl Report {
    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn json(&self) -> String {
        self.0.to_json()
    }
}

pub type Results<'py> = (Vec<Output<'py>>, Report);

pub fn results(py: Python<'_>, outputs: Outputs) -> PyResult<Results<'_>> {
    let (outputs, report) = outputs.into_parts();
    let output = |output: aggplan::Output| {
        let name = output.name().into();
        let columns = output.columns().into();
        let list = output.list().map(|(name, numbers)| (name.into(), numbers.into()));
        let fields = output.keys().iter().enumerate();
        let keys = fields.map(|(at, field)| (field.name().into(), Keys::of(&output, at))).collect();
        Ok((
            name,
            output.into_tensors().into_iter().map(|it| given(py, it)).collect::<PyResult<_>>()?,
            columns,
            list,
            keys,
        ))
    };
    Ok((outputs.into_iter().map(output).collect::<PyResult<_>>()?, Report(report)))
}
