"""Data frames: pandas, Polars, PyArrow, and whatever else gives its columns by name."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._rows import Array, array

Originals = dict[str, Callable[[str], Any]]


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "__getitem__")


def is_missing(value: Any) -> bool:
    # pandas has a missing value that is neither equal to itself nor not.
    return value is None or str(value == value) != "True"


def key_text(value: Any) -> str:
    """A key as a table has it, where 7 and 7.0 are one."""
    if is_missing(value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def factorized(values: Iterable[Any]) -> tuple[Array, list[Any]]:
    """The position of each value among the different ones, and those."""
    known: dict[Any, int] = {}
    # NaNs are not equal, yet they are one key.
    keys = (None if isinstance(it, float) and it != it else it for it in values)
    try:
        return np.fromiter((known.setdefault(key, len(known)) for key in keys), np.int64), list(
            known
        )
    except TypeError as cause:
        raise InputError(f"a key must be text or a number: {cause}") from cause


def _numbers(values: Array) -> Array | None:
    if values.dtype.kind != "O":
        return array(values) if values.dtype.kind in "biuf" else None
    if any(isinstance(it, str | bytes) for it in values):
        return None
    try:
        return np.array([np.nan if is_missing(it) else float(it) for it in values])
    except (TypeError, ValueError):
        return None


def _number(dtype: np.dtype[Any], text: str) -> Any:
    return np.array(text or "nan").astype("i8" if dtype.kind == "b" else dtype).astype(dtype).item()


def source(frame: Any, is_named: Callable[[str], bool], originals: Originals) -> _native.Source:
    """Text is looked at only in the columns that the job names."""
    columns: list[tuple[str, Array, list[str] | None]] = []
    for label in getattr(frame, "column_names", None) or frame.columns:
        name, values = str(label), np.asarray(frame[label])
        if values.ndim != 1:
            raise InputError(f"the data frame: the column {name!r} is there twice, or holds lists")
        if (numbers := _numbers(values)) is not None:
            columns.append((name, numbers, None))
            originals[name] = partial(_number, numbers.dtype)
        elif is_named(name):
            codes, keys = factorized(values)
            texts = list(map(key_text, keys))
            columns.append((name, codes, texts))
            originals[name] = dict(zip(texts, keys, strict=True)).get
        else:
            columns.append((name, np.zeros(len(values), np.int8), []))
    return _native.Source.frame(columns)


def result(like: type, values: Array, columns: list[str], keys: dict[str, list[Any]]) -> Any:
    """A result that has the frame's columns, as a frame of the same library."""
    library = sys.modules[like.__module__.partition(".")[0]]
    if library.__name__ == "pandas":
        if values.ndim == 1:
            return library.Series(values, index=columns)
        index = library.DataFrame(keys).set_index(list(keys)).index if keys else None
        return library.DataFrame(values, index=index, columns=columns)
    fields = {**keys, **dict(zip(columns, np.atleast_2d(values).T, strict=True))}
    return getattr(like, "from_pydict", like)(fields)
