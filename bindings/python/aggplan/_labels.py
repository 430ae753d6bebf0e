"""The labels of pandas' Series and frames, which an array would lose."""

import os
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from ._errors import InputError


def _is(value: object, *names: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, it) for it in names))


def _has_labels(value: Any) -> bool:
    """Whether the index of a Series or a frame is more than the positions."""
    return not value.index.equals(sys.modules["pandas"].RangeIndex(len(value)))


def _is_labelled(value: Any) -> bool:
    return _is(value, "Series") and _has_labels(value)


def _is_shuffled(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.equals(other):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())


def with_named_index(frame: Any) -> Any:
    """The library sees the labels of a frame's rows only if its index has a name."""
    if _is(frame, "DataFrame") and frame.index.names == [None] and _has_labels(frame):
        return frame.rename_axis("(index)")
    return frame


def like_the_first(rows: list[Any]) -> list[Any]:
    """Rows that are Series with the first one's labels get its order."""
    if not _is(rows[0], "Series"):
        return rows
    first = rows[0].index
    if not first.is_unique:
        return rows
    return [
        row.loc[first] if _is(row, "Series") and _is_shuffled(row.index, first) else row
        for row in rows
    ]


def for_columns(value: Any) -> Any:
    """A Series with labels, or a list of them, as a frame, whose columns are matched by name."""
    rows = value if isinstance(value, list | tuple) else [value]
    if rows and all(map(_is_labelled, rows)):
        return sys.modules["pandas"].DataFrame(list(rows)).reset_index(drop=True)
    return value


def check_rows(name: str, value: Any, stack: Any) -> None:
    """Refuses values for a frame's rows that pandas would reorder and scikit-learn would not."""
    are_of_pandas = _is(value, "Series", "DataFrame") and _is(stack, "DataFrame")
    if are_of_pandas and _is_shuffled(value.index, stack.index):
        raise InputError(
            f"`{name}` has the frame's index in another order; give `.loc[frame.index]` to match"
            " the rows by label, or `.to_numpy()` to match them by position"
        )


def for_files(name: str, value: Any, files: Sequence[str], *, are_sorted_later: bool) -> Any:
    """A Series whose labels name the files, in their order. Any other value stays."""
    if not _is_labelled(value):
        return value
    places: dict[str, list[int]] = {}
    for place, label in enumerate(value.index):
        if isinstance(label, str | os.PathLike):
            places.setdefault(os.fspath(label), []).append(place)
    found = []
    for file in files:
        spellings = (file, PurePath(file).name, PurePath(file).stem)
        found.append(next((places[it] for it in spellings if it in places), []))
    if not any(found):
        return value
    if are_sorted_later:
        raise InputError(f"with `sort` or `last`, only a CSV can name the files for `{name}`")
    for file, own in zip(files, found, strict=True):
        if len(own) != 1:
            raise InputError(f"the index of `{name}` must name {file} once")
    return value.iloc[[own[0] for own in found]]
