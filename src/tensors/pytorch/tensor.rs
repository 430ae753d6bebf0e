//! One tensor of a pickle: the call that would rebuild it, read as a view of a storage.

use super::{
    container::{Container, Place, StorageId},
    dtypes,
    pickle::{Pickle, Value},
};
use crate::{
    Error, Result,
    error::invalid,
    tensors::{Entry, entry::MAX_RANK, strided::span},
};

/// How the names start of all the functions that rebuild a tensor.
const REBUILDERS: [&str; 3] = ["torch._utils._rebuild_", "torch._tensor._rebuild_", PARAMETER];
/// Before PyTorch 1.0, a parameter was rebuilt by its class.
const PARAMETER: &str = "torch.nn.parameter.Parameter";
/// A parameter of a subclass has two.
const MOST_WRAPPERS: usize = 8;

pub(super) enum Problem {
    /// The file is sound, and the tensor is of a kind that is not read.
    Unsupported(String),
    Damaged(Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Damaged(error)
    }
}

fn malformed() -> Error {
    invalid!("its description is damaged")
}

/// Whether a value is a tensor of any kind.
pub(super) fn is_tensor(pickle: &Pickle, value: Value) -> bool {
    let is_rebuilder = |function: &str| REBUILDERS.iter().any(|it| function.starts_with(it));
    pickle.call(value).is_some_and(|(function, _)| is_rebuilder(function))
}

/// The entry, whose offset counts from the start of its storage, and the place of that storage.
pub(super) fn read<'c>(
    container: &'c Container,
    name: &str,
    value: Value,
) -> Result<(Entry, &'c Place), Problem> {
    let pickle = &container.pickle;
    let (function, arguments) = unwrapped(pickle, value).ok_or_else(malformed)?;
    let (dtype, flags) = match function.strip_prefix("torch._utils._rebuild_") {
        Some("tensor" | "tensor_v2") => (None, arguments.get(6)),
        Some("tensor_v3") => (Some(arguments.get(6).ok_or_else(malformed)?), arguments.get(7)),
        _ => return Err(Problem::Unsupported(other_kind(function))),
    };
    let &[storage, offset, shape, strides, ..] = arguments else { return Err(malformed().into()) };
    let id =
        pickle.object(storage).and_then(|it| StorageId::of(pickle, it)).ok_or_else(malformed)?;
    let dtype = match dtype {
        Some(&dtype) => pickle.global(dtype).ok_or_else(malformed)?,
        None => id.class,
    };
    let shape = counts(pickle, shape)?.into_iter().map(|len| len as usize).collect::<Vec<_>>();
    let strides = counts(pickle, strides)?;
    if strides.len() != shape.len() {
        return Err(malformed().into());
    }
    let mut entry = match (dtypes::dtype(dtype), dtypes::float8(dtype)) {
        (Some(dtype), _) => Entry::new(name, dtype, &shape)?,
        (_, Some(format)) => Entry::of_float8(name, format, &shape)?,
        _ => return Err(Problem::Unsupported(format!("{dtype} is not supported"))),
    };
    if flags.is_some_and(|&flags| is_negated(pickle, flags)) {
        let problem = "it is a negated view; save its resolve_neg()";
        return Err(Problem::Unsupported(problem.into()));
    }

    let storage = container.storages.get(id.key);
    let storage = storage.ok_or_else(|| invalid!("the file lacks its storage {:?}", id.key))?;
    let size = entry.stored_size() as u64;
    let first = offset.count().ok_or_else(malformed)? + id.skipped;
    // A tensor without values may start anywhere.
    if entry.len() > 0 {
        let end = span(&shape, &strides).and_then(|span| span.checked_add(first));
        if end.is_none_or(|end| end > storage.bytes / size) {
            return Err(invalid!("it reaches past the end of its storage").into());
        }
        entry.offset = first * size;
        entry.encoding = entry.encoding.strided(&shape, &strides);
    }
    if container.is_big_endian && size > 1 {
        entry.encoding = entry.encoding.big_endian(entry.dtype);
    }
    Ok((entry, &storage.place))
}

/// The function and the arguments of the tensor that is inside a parameter or a subclass.
fn unwrapped(pickle: &Pickle, value: Value) -> Option<(&str, &[Value])> {
    let mut call = pickle.call(value)?;
    for _ in 0..MOST_WRAPPERS {
        call = match call {
            (
                "torch._utils._rebuild_parameter"
                | "torch._utils._rebuild_parameter_with_state"
                | "torch._utils._rebuild_device_tensor_from_cpu_tensor"
                | PARAMETER,
                &[inner, ..],
            ) => pickle.call(inner)?,
            (
                "torch._tensor._rebuild_from_type" | "torch._tensor._rebuild_from_type_v2",
                &[function, _class, arguments, ..],
            ) => (pickle.global(function)?, pickle.sequence(arguments)?),
            _ => return Some(call),
        };
    }
    None
}

/// Why the tensor that a function rebuilds is not read.
fn other_kind(function: &str) -> String {
    match function.rsplit("_rebuild_").next() {
        Some("qtensor") => "it is quantized; dequantize it first".into(),
        Some("sparse_tensor") => "it is sparse; save its to_dense()".into(),
        Some("meta_tensor_no_storage") => "it is on the meta device, and has no values".into(),
        _ => format!("only running {function} would give its values"),
    }
}

/// A shape or strides.
fn counts(pickle: &Pickle, value: Value) -> Result<Vec<u64>> {
    let values = pickle.sequence(value).ok_or_else(malformed)?;
    if values.len() > MAX_RANK {
        return Err(invalid!("a tensor has more than {MAX_RANK} dimensions"));
    }
    values.iter().map(|value| value.count().ok_or_else(malformed)).collect()
}

/// The imaginary part of a conjugate is stored with the wrong sign, and a flag that says so.
fn is_negated(pickle: &Pickle, flags: Value) -> bool {
    const MOST_FLAGS: usize = 8;
    let mut flags = pickle.items(flags).into_iter().flatten().take(MOST_FLAGS);
    flags.any(|[key, value]| pickle.text(key) == Some("neg") && value == Value::Bool(true))
}
