"""What a client sent, made to fit the model, or else why it cannot be used."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native, _rows
from ._errors import InputError

# So many values stay in the cache while they are looked at twice.
_PIECE_VALUES = 1 << 16
# The work of a round grows with the square of its clients' ranks.
_MOST_RANK = 1024


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype == _rows.BFLOAT16 or dtype.name == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def _plain(values: _rows.Array) -> _rows.Array:
    """The same numbers in a dtype that NumPy can compute with."""
    if not is_bfloat16(values.dtype):
        return values
    bits = values.view(np.uint16).astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def numbers(value: Any) -> _rows.Array | None:
    """A number, an array or a tensor as f64, or None if it is anything else."""
    if not (isinstance(value, int | float) or hasattr(value, "dtype")):
        return None
    try:
        found = _plain(_rows.array(value))
    except InputError:
        return None
    return found.astype(np.float64) if found.dtype.kind in "biuf" else None


def checked_weight(weight: object) -> float:
    found = numbers(weight)
    if found is None or found.size != 1 or not 0 < found.item() < math.inf:
        raise InputError(f"its weight is {weight!r:.40}, and must be a positive number")
    return float(found.item())


def as_model(tensors: Mapping[str, Any]) -> dict[str, _rows.Array]:
    """Tensors as the arrays that updates must be like."""
    arrays = {name: _rows.array(it) for name, it in tensors.items()}
    for name, it in arrays.items():
        if not (it.dtype.kind in "biu" or is_float(it.dtype) and it.itemsize <= 8):
            raise InputError(f"tensor {name!r:.200} is {it.dtype}, and must hold numbers")
    return arrays


def rank_axis(name: object) -> int | None:
    """Which axis of a tensor is a rank, if it is a factor of a LoRA adapter."""
    _, axis = _native.rank_axis(str(name)) or ("", None)
    return axis


def ranks_of(adapter: Mapping[str, Any]) -> dict[str, int]:
    """The rank of each module, which its A tells."""
    roles = ((_native.rank_axis(str(name)), it) for name, it in adapter.items())
    return {role[0]: len(it) for role, it in roles if role and role[1] == 0 and np.ndim(it) > 1}


def _shape_at_ranks(name: str, like: _rows.Array, ranks: Mapping[str, int]) -> tuple[int, ...]:
    module, axis = _native.rank_axis(str(name)) or ("", None)
    if axis is None or module not in ranks or like.ndim < 2:
        return like.shape
    rank = ranks[module]
    if not 0 < rank <= max(_MOST_RANK, like.shape[axis]):
        raise InputError(f"tensor {name!r} has the rank {rank}, and must have 1 to {_MOST_RANK}")
    return (*like.shape[:axis], rank, *like.shape[axis + 1 :])


def conformed(
    update: Mapping[str, Any],
    like: Mapping[str, _rows.Array],
    *,
    any_rank: bool = False,
    is_partial: bool = False,
) -> dict[str, Any]:
    """An update with the tensors and the dtypes of a model, or else why it is malformed.

    With `any_rank`, the two factors of each LoRA module may have another rank than the model's.
    With `is_partial`, it may lack all tensors but one.
    """
    if is_partial and update:
        like = {name: it for name, it in like.items() if name in update}
    if update.keys() != like.keys():
        odd = min(map(str, update.keys() ^ like.keys()))
        raise InputError(
            f"tensor {odd!r:.200} is {'missing' if odd in like else 'not in the model'}"
        )
    ranks = ranks_of(update) if any_rank else {}
    tensors = {}
    for name, wanted in like.items():
        found = _rows.array(update[name])
        shape = _shape_at_ranks(name, wanted, ranks) if ranks else wanted.shape
        if found.shape != shape:
            raise InputError(f"tensor {name!r} has the shape {found.shape}, and must have {shape}")
        if found.dtype == wanted.dtype:
            tensors[name] = update[name]
        else:
            tensors[name] = _cast(name, update[name], wanted.dtype)
    return tensors


def added(
    model: Mapping[str, Any], difference: Mapping[str, Any], *, is_partial: bool
) -> dict[str, Any]:
    """A model with a client's difference, or else why that is malformed."""
    arrays = as_model(model)
    sums = {}
    for name, change in conformed(difference, arrays, is_partial=is_partial).items():
        with np.errstate(all="ignore"):
            total = np.asarray(_plain(arrays[name]) + _plain(_rows.array(change)))
        sums[name] = sys.modules["torch"].from_numpy(total) if _rows.is_torch(change) else total
    return sums


def _cast(name: str, tensor: Any, dtype: np.dtype[Any]) -> Any:
    """A tensor in another dtype. One of PyTorch stays one, since the result is of its kind."""
    found = _plain(_rows.array(tensor))
    refusal = InputError(f"tensor {name!r} is {found.dtype}, and must be {dtype}")
    if found.dtype.kind not in "biuf" or not (is_float(dtype) or dtype.kind in "biu"):
        raise refusal
    # What does not fit a float becomes an infinity, for which the client is left out.
    with np.errstate(all="ignore"):
        cast = found.astype(np.float32 if dtype == _rows.BFLOAT16 else dtype)
    if not is_float(dtype) and not np.array_equal(cast, found):
        raise refusal
    if dtype == _rows.BFLOAT16:
        torch = sys.modules["torch"]
        return torch.from_numpy(cast).to(torch.bfloat16)
    if _rows.is_torch(tensor) and not is_bfloat16(dtype):
        return sys.modules["torch"].from_numpy(cast)
    return cast


def _largest(values: _rows.Array) -> float:
    """The greatest absolute value, or infinity if there is a NaN."""
    flat = values.ravel(order="K")
    largest = 0.0
    for start in range(0, flat.size, _PIECE_VALUES):
        piece = _plain(flat[start : start + _PIECE_VALUES])
        # NumPy compares f16 values slowly.
        piece = piece.astype(np.promote_types(piece.dtype, np.float32), copy=False)
        size = max(float(piece.max()), -float(piece.min()))
        if math.isnan(size):
            return math.inf
        largest = max(largest, size)
    return largest


class Screen:
    """Finds the updates of one round whose values would stop training.

    `base` is what the clients started from, or None if that is 0 or unknown. `limits` has the
    greatest change that each float tensor may have.
    """

    def __init__(self, base: Mapping[str, _rows.Array] | None, limits: Mapping[str, float]) -> None:
        self._base = base or {}
        self._limits = limits
        self._largest = {name: _largest(it) for name, it in self._base.items() if name in limits}

    def check(self, update: Mapping[str, Any]) -> None:
        for name, limit in self._limits.items():
            if name not in update:
                continue
            values = _rows.array(update[name])
            # Nearly always, this bound on the change settles it.
            if not _largest(values) + self._largest.get(name, 0) < limit:
                self._check_each_value(name, values, limit)

    def _check_each_value(self, name: str, values: _rows.Array, limit: float) -> None:
        has_base = name in self._base and self._base[name].shape == values.shape
        for start in range(0, values.size, _PIECE_VALUES):
            piece = slice(start, start + _PIECE_VALUES)
            new = _plain(values.flat[piece]).astype(np.float64)
            old = _plain(self._base[name].flat[piece]) if has_base else np.zeros(1)
            # What the server itself sent is no fault of the client.
            is_changed = new != old
            if (is_changed & ~np.isfinite(new)).any():
                raise InputError("it holds a NaN or an infinity")
            with np.errstate(all="ignore"):
                change = np.abs(new - old)[is_changed].max(initial=0)
            if change > limit:
                raise InputError(
                    f"tensor {name!r} changes by {change:.3g}, whose square overflows the "
                    "server's state"
                )
