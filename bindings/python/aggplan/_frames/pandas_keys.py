"""The keys of a pandas column in the library's own types, so that Parquet gets those too."""

import sys
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from .. import _keys, _native
from .._rows import Array, array

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST_DIGITS = 38
_EPOCH = date(1970, 1, 1)


class _Typed(NamedTuple):
    kind: str
    integers: list[int]
    scale: int = 0


def _times(keys: Any) -> _Typed:
    is_zoned = getattr(keys, "tz", None) is not None
    stored = (keys.tz_convert(None) if is_zoned else keys).to_numpy()
    unit = _NANOSECONDS[np.datetime_data(stored.dtype)[0]]
    nanoseconds = [it * unit for it in stored.view(np.int64).tolist()]
    if keys.dtype.kind == "m":
        return _Typed("duration", nanoseconds)
    return _Typed("instant" if is_zoned else "timestamp", nanoseconds)


def _since_midnight(key: time) -> int:
    seconds = (key.hour * 60 + key.minute) * 60 + key.second
    return seconds * 10**9 + key.microsecond * 1000


def _decimals(keys: list[Decimal]) -> _Typed | None:
    if not all(key.is_finite() for key in keys):
        return None
    scale = max(0, *(-int(key.as_tuple().exponent) for key in keys))
    whole_digits = max(0, *(key.adjusted() + 1 for key in keys))
    if whole_digits + scale > _MOST_DIGITS:
        return None
    # Arithmetic on a `Decimal` would round it to 28 digits.
    ratios = [key.as_integer_ratio() for key in keys]
    return _Typed("decimal", [above * 10**scale // below for above, below in ratios], scale)


def _typed(keys: Any) -> _Typed | None:
    """None, unless all keys of an index have one type that an integer can stand for."""
    if keys.dtype.kind in "mM":
        return _times(keys)
    if keys.dtype.kind in "biu":
        return _Typed("boolean" if keys.dtype.kind == "b" else "integer", list(map(int, keys)))
    if len(keys) == 0 or isinstance(keys[0], str):
        return None
    objects = keys.tolist()
    types = set(map(type, objects))
    if types == {date}:
        return _Typed("date", [(key - _EPOCH).days for key in objects])
    if types == {time} and all(key.tzinfo is None for key in objects):
        return _Typed("time", list(map(_since_midnight, objects)))
    return _decimals(objects) if types == {Decimal} else None


def column(codes: Array, keys: Any) -> _native.Column:
    """From what `factorize` returns."""
    if isinstance(keys.dtype, sys.modules["pandas"].CategoricalDtype):
        keys = keys.categories.take(keys.codes)
    if keys.dtype.kind == "f" and len(keys) > 0:
        return _native.Column.array(array(keys.to_numpy()[codes]), (codes < 0).tobytes())
    # Objects may all be booleans, integers or times.
    if typed := _typed(keys.infer_objects() if keys.dtype == object else keys):
        return _native.Column.keys(array(codes), *typed)
    return _native.Column.texts(array(codes), _keys.distinct_texts(keys.tolist()))
