"""Arrays and rows of arrays, on their way in and out. Other libraries are known only if loaded."""

import sys
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

Array: TypeAlias = NDArray[Any]
Row: TypeAlias = tuple[Sequence[str], list[Array]]

# NumPy has no such dtype, so PyTorch's bits travel under this one.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    """The dtype of one of aggplan's names, such as `f32`."""
    if name == "bf16":
        return BFLOAT16
    return np.dtype("?" if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def array(value: Any, *, is_row_major: bool = False) -> Array:
    """The same memory, unless it is scattered, unaligned or of the other byte order."""
    found: Array = value if type(value) is np.ndarray else _converted(value)
    if _is_usable(found, is_row_major=is_row_major):
        return found
    return np.array(found, dtype=found.dtype.newbyteorder("="), order="C")


def _is_usable(found: Array, *, is_row_major: bool = False) -> bool:
    flags = found.flags
    is_dense = flags.c_contiguous if is_row_major else flags.forc
    return is_dense and flags.aligned and found.dtype.isnative


def is_borrowed(value: Any) -> bool:
    """Whether `array` gives the very memory that the caller writes to."""
    if is_torch(value):
        return bool(value.is_contiguous() and not value.is_neg())
    return isinstance(value, np.ndarray) and value.ndim > 0 and _is_usable(value)


def _converted(value: Any) -> Array:
    if np.ma.is_masked(value):
        raise InputError("an array has masked values; fill them in, or give a data frame")
    try:
        if not is_torch(value):
            return np.asarray(value)
        torch, tensor = sys.modules["torch"], value.detach().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(BFLOAT16)
        return np.asarray(tensor.numpy())
    except (TypeError, ValueError, RuntimeError) as cause:
        raise InputError(f"a {type(value).__name__} is not an array of numbers: {cause}") from cause


def is_layers(row: object) -> bool:
    """Whether it is a list of arrays, and not one of numbers."""
    return isinstance(row, list | tuple) and any(
        hasattr(it, "shape") and not isinstance(it, np.generic) for it in row
    )


@lru_cache(maxsize=16)
def layer_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def split(row: Any, *, is_row_major: bool = False) -> Row:
    if type(row) is np.ndarray:
        return [""], [array(row, is_row_major=is_row_major)]

    def tensor(value: Any) -> Array:
        found = array(value, is_row_major=is_row_major)
        # Python's numbers have no dtype for a result to keep.
        is_plain = not hasattr(value, "dtype") and found.dtype.kind in "biu"
        return found.astype(np.float64) if is_plain else found

    if isinstance(row, Mapping):
        return [str(key) for key in row], list(map(tensor, row.values()))
    if is_layers(row):
        return layer_names(len(row)), list(map(tensor, row))
    return [""], [tensor(row)]


@dataclass(frozen=True)
class Structure:
    """What a row is made of, so that a result can be made of the same."""

    container: type | None = None
    keys: tuple[Any, ...] = ()
    is_torch: bool = False

    @staticmethod
    def of(row: Any) -> "Structure":
        if isinstance(row, Mapping):
            container = OrderedDict if isinstance(row, OrderedDict) else dict
            return Structure(container, tuple(row), any(map(is_torch, row.values())))
        if is_layers(row):
            return Structure(list if isinstance(row, list) else tuple, (), any(map(is_torch, row)))
        return Structure(is_torch=is_torch(row))

    def tensor(self, dtype: str, shape: list[int], data: Array) -> Any:
        if dtype != "bf16":
            values: Array = np.ndarray(shape, dtype_named(dtype), data)
            return sys.modules["torch"].from_numpy(values) if self.is_torch else values
        bits = data.view(np.int16).reshape(shape)
        if self.is_torch:
            return sys.modules["torch"].from_numpy(bits).view(sys.modules["torch"].bfloat16)
        if "ml_dtypes" in sys.modules:
            return bits.view(sys.modules["ml_dtypes"].bfloat16)
        return (bits.reshape(-1).astype(np.int32) << 16).view(np.float32).reshape(shape)

    def join(self, tensors: dict[str, Any]) -> Any:
        if self.container in (list, tuple):
            return self.container(tensors[name] for name in sorted(tensors, key=int))
        if self.container is None:
            return tensors[""] if list(tensors) == [""] else tensors
        known = [(key, tensors.pop(str(key))) for key in self.keys if str(key) in tensors]
        return self.container([*known, *tensors.items()])
