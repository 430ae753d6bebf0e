"""Frames of pandas, each column by its own dtype.

A frame offers Arrow's stream only with PyArrow, and then converts every column. So just the
columns that Arrow stores come through it.
"""

import sys
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .. import _keys, _native
from .._errors import InputError
from .._rows import Array, array
from . import arrow, pandas_keys
from .base import Frame, Groups, Kind, Used


def _pandas() -> Any:
    return sys.modules["pandas"]


def _as_table(column: Any) -> Any:
    """A table of PyArrow with just this column, or None if Arrow does not store it."""
    if not isinstance(column.array, _pandas().arrays.ArrowExtensionArray):
        return None
    return sys.modules["pyarrow"].table({"": column.array.__arrow_array__()})


def _has_numbers(dtype: Any) -> bool:
    """Whether NumPy stores it as numbers, perhaps beside a mask."""
    stored = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(stored, np.dtype) and stored.kind in "biuf"


def _kind(column: Any) -> Kind:
    dtype = column.dtype
    if (table := _as_table(column)) is not None:
        return arrow.schema(table)[0][1]
    if isinstance(dtype, _pandas().CategoricalDtype):
        return _kind(dtype.categories)
    if _has_numbers(getattr(dtype, "subtype", dtype)) and dtype.kind != "O":
        return "data"
    if dtype != np.dtype(object):
        return "keys"
    kind: Kind = "numbers"
    for value in column.to_numpy():
        if isinstance(value, Real | Decimal | np.bool_):
            kind = kind if _keys.is_missing(value) else "data"
        elif value is not None and value is not _pandas().NA:
            return "keys"
    return kind


def _number(value: Any) -> int | float | None:
    """An integer stays one, so that the library can tell whether an f64 holds it."""
    if _keys.is_missing(value):
        return None
    is_whole = isinstance(value, Decimal) and value.is_finite() and value == int(value)
    return int(value) if is_whole or isinstance(value, Integral) else float(value)


def _converted(column: Any, name: str, is_key: bool) -> _native.Column:
    if (table := _as_table(column)) is not None:
        return arrow.columns(table)[0]
    if isinstance(column.dtype, _pandas().SparseDtype):
        column = column.sparse.to_dense()
    dtype = column.dtype
    if _has_numbers(dtype) and not (is_key and dtype.kind == "b"):
        if isinstance(dtype, np.dtype):
            values = column.to_numpy(np.float64 if dtype.itemsize > 8 else None)
            return _native.Column.array(array(values), None)
        values = column.to_numpy(dtype.numpy_dtype, na_value=0)
        return _native.Column.array(array(values), column.isna().to_numpy().tobytes())
    if not is_key:
        return _native.Column.objects(map(_number, column.astype(object).to_numpy()))
    try:
        codes, keys = column.factorize()
    except TypeError as cause:
        raise InputError(
            f"the data frame: the column {name!r} holds lists or the like, which cannot be keys"
        ) from cause
    return pandas_keys.column(codes, keys)


def _level(keys: Any, name: str) -> Any:
    pandas = _pandas()
    if isinstance(keys, list):
        # Beside a None, integers would become floats.
        dtype = object if any(key is None for key in keys) else None
        return pandas.Index(keys, dtype, name=name, tupleize_cols=False)
    # pandas has no index of f16.
    return pandas.Index(keys, np.float32 if keys.dtype == np.float16 else keys.dtype, name=name)


class PandasFrame(Frame):
    """Its columns, and then the levels of its index that have a name of their own."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._width = frame.shape[1]
        names = list(map(str, frame.columns))
        columns: list[tuple[str, Kind]] = []
        for place, dtype in enumerate(frame.dtypes):
            # A column takes far longer to get than its dtype.
            is_plain = isinstance(dtype, np.dtype) and _has_numbers(dtype)
            columns.append((names[place], "data" if is_plain else _kind(self._column(place))))
        self._levels = [
            level
            for level, name in enumerate(frame.index.names)
            if name is not None and str(name) not in names
        ]
        for level in self._levels:
            values = frame.index.levels[level] if frame.index.nlevels > 1 else frame.index
            kind = _kind(values.get_level_values(0))
            columns.append((str(frame.index.names[level]), "numbers" if kind == "data" else kind))
        super().__init__(columns, len(frame))

    def _column(self, place: int) -> Any:
        if place < self._width:
            return self._frame.iloc[:, place]
        return self._frame.index.get_level_values(self._levels[place - self._width]).to_series()

    def _convert(self, used: list[Used]) -> list[_native.Column]:
        return [_converted(self._column(at), self._columns[at][0], is_key) for at, is_key in used]

    def _take(self, place: int, rows: Array) -> Any:
        column = self._column(place)
        if (table := _as_table(column)) is None:
            return column.take(rows)
        taken = _pandas().arrays.ArrowExtensionArray(arrow.taken(table.column(0), rows))
        return _pandas().Series(taken).astype(column.dtype)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        pandas = _pandas()
        # A label may be a number or a tuple.
        by_name = {str(label): label for label in self._frame.columns}
        labels = pandas.Index([by_name.get(name, name) for name in columns])
        if values.ndim == 1:
            return pandas.Series(values, index=labels)
        levels = [_level(keys, name) for name, keys in groups.items()]
        index = pandas.MultiIndex.from_arrays(levels) if len(levels) > 1 else None
        return pandas.DataFrame(values, levels[0] if len(levels) == 1 else index, labels)
