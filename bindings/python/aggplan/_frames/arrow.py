"""Frames that offer Arrow's C stream interface."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._rows import Array
from .base import Frame, Groups, Kind, Used


def schema(table: Any) -> list[tuple[str, Kind]]:
    return _native.stream_schema(table.__arrow_c_stream__())


def columns(table: Any) -> list[_native.Column]:
    return [column for _, column in _native.stream_columns(table.__arrow_c_stream__())]


def _places(used: list[Used]) -> list[int]:
    return sorted({it.place for it in used})


def _picked(used: list[Used], loaded: Sequence[_native.Column]) -> list[_native.Column]:
    """`loaded` has one column for each of the places that are used."""
    by_place = dict(zip(_places(used), loaded, strict=True))
    return [by_place[it.place] for it in used]


def _fields(values: Array, names: list[str], groups: Groups) -> dict[str, Any]:
    return {**groups, **dict(zip(names, np.atleast_2d(values).T, strict=True))}


def _pyarrow() -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module("pyarrow")
    except ImportError:
        return None


def taken(column: Any, rows: Array) -> Any:
    """Some rows of an array of PyArrow."""
    pyarrow = sys.modules["pyarrow"]
    try:
        return column.take(rows)
    except pyarrow.ArrowNotImplementedError:
        # It has no kernel for some layouts, such as runs, but it can slice any.
        parts = [column.slice(row, 1) for row in rows.tolist()]
        chunks = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
        return pyarrow.chunked_array(chunks, column.type)


def _without_index(table: Any) -> list[tuple[str, Kind]]:
    """The columns of a table of PyArrow. The index of pandas that it was made with is no data."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return [
        (name, "numbers" if kind == "data" and name in index else kind)
        for name, kind in schema(table)
    ]


class ArrowFrame(Frame):
    """A table or a record batch of PyArrow."""

    def __init__(self, table: Any) -> None:
        super().__init__(_without_index(table), table.num_rows)
        self._table = table

    def _convert(self, used: list[Used]) -> list[_native.Column]:
        return _picked(used, columns(self._table.select(_places(used))))

    def _take(self, place: int, rows: Array) -> Any:
        return taken(self._table.column(place), rows)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        return type(self._table).from_pydict(_fields(values, columns, groups))


class PolarsFrame(Frame):
    def __init__(self, frame: Any) -> None:
        self._polars = sys.modules["polars"]
        empty = frame.clear().drop(
            name for name, dtype in frame.schema.items() if dtype == self._polars.Object
        )
        kinds = dict(schema(empty))
        super().__init__([(name, kinds.get(name, "other")) for name in frame.columns], frame.height)
        self._frame = frame

    def _convert(self, used: list[Used]) -> list[_native.Column]:
        chosen = [self._frame.to_series(place) for place in _places(used)]
        return _picked(used, columns(self._polars.DataFrame(chosen)))

    def _take(self, place: int, rows: Array) -> Any:
        return self._frame.to_series(place).gather(rows)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        return self._polars.DataFrame(_fields(values, columns, groups), strict=False)


class Held:
    """All that a stream gave. Its library makes no frames, so PyArrow does, if it is installed."""

    def __init__(self, stream: Any) -> None:
        pyarrow = _pyarrow()
        self._table = None if pyarrow is None else pyarrow.table(stream)
        whole = stream if self._table is None else self._table
        found = _native.stream_columns(whole.__arrow_c_stream__())
        self.columns = [column for _, column in found]
        self.schema = [it for it, _ in found] if pyarrow is None else _without_index(self._table)

    def take(self, place: int, rows: Array) -> Any:
        if self._table is None:
            return self.columns[place].take(rows.tolist())
        return taken(self._table.column(place), rows)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        fields = _fields(values, columns, groups)
        return fields if self._table is None else type(self._table).from_pydict(fields)


class StreamFrame(Frame):
    """Any other stream. It is read whole, since the interface cannot ask for some columns."""

    def __init__(self, stream: Any) -> None:
        self._held = stream if isinstance(stream, Held) else Held(stream)
        rows = len(self._held.columns[0]) if self._held.columns else 0
        super().__init__(self._held.schema, rows)

    def _convert(self, used: list[Used]) -> list[_native.Column]:
        return [self._held.columns[it.place] for it in used]

    def _take(self, place: int, rows: Array) -> Any:
        return self._held.take(place, rows)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        return self._held.result(values, columns, groups)


class DuckDBFrame(Frame):
    """A relation. Its query runs for the columns that are used."""

    def __init__(self, relation: Any) -> None:
        super().__init__(schema(relation.limit(0)), len(relation))
        self._relation = relation

    def _convert(self, used: list[Used]) -> list[_native.Column]:
        self._places = _places(used)
        by_place = ", ".join(f"#{place + 1} AS c{place}" for place in self._places)
        self._held = Held(self._relation.project(by_place))
        return _picked(used, self._held.columns)

    def _take(self, place: int, rows: Array) -> Any:
        return self._held.take(self._places.index(place), rows)

    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        return self._held.result(values, columns, groups)
