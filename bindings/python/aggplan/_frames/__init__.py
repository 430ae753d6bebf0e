"""Data frames. Their libraries are known only if they have been imported."""

import sys
from typing import Any

from .._errors import InputError
from .._keys import key_text
from .arrow import ArrowFrame, DuckDBFrame, Held, PolarsFrame, StreamFrame
from .base import Frame, Groups, refusing
from .pandas import PandasFrame

__all__ = ["Frame", "Groups", "is_frame", "is_of_spark", "key_text", "opened", "replayable"]


def _is(value: object, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, it) for it in names))


def is_frame(value: object) -> bool:
    """Whether it is a table, even one that is refused. A single column is an array."""
    # The class is asked, since a lazy frame runs its query to find its columns.
    kind = type(value)
    is_stream = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__array__")
    return is_stream or kind is Held or hasattr(kind, "columns")


def is_of_spark(value: object) -> bool:
    return any(it.__module__.startswith("pyspark.") for it in type(value).__mro__)


def replayable(value: Any) -> Any:
    """What a reader of record batches holds, since it can be read only once. Others stay."""
    is_reader = hasattr(type(value), "read_next_batch") or hasattr(type(value), "__next__")
    if not (is_reader and is_frame(value) and hasattr(value, "__arrow_c_stream__")):
        return value
    with refusing():
        return Held(value)


def opened(value: Any) -> Frame:
    kind = type(value)
    if kind is Held:
        return StreamFrame(value)
    if _is(value, "polars", "LazyFrame"):
        raise InputError("a LazyFrame is a query that has not run; give `frame.collect()`")
    if is_of_spark(value):
        raise InputError(
            "a Spark frame can only be the first stack; collect this one, as with `toArrow()`"
        )
    with refusing():
        if _is(value, "pandas", "DataFrame"):
            return PandasFrame(value)
        if not hasattr(value, "__arrow_c_stream__"):
            raise InputError(
                f"a {kind.__module__}.{kind.__name__} does not offer Arrow's C stream interface;"
                " give a frame of pandas, Polars or PyArrow"
            )
        if _is(value, "polars", "DataFrame"):
            return PolarsFrame(value)
        if _is(value, "pyarrow", "Table", "RecordBatch"):
            return ArrowFrame(value)
        if _is(value, "duckdb", "DuckDBPyRelation"):
            return DuckDBFrame(value)
        return StreamFrame(value)
