"""Keys that are Python's objects. The library compares and writes keys as text."""

from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

from ._errors import InputError
from ._rows import Array


def is_missing(value: Any) -> bool:
    # pandas has a missing value that is neither equal to itself nor not.
    return value is None or str(value == value) != "True"


def key_text(value: Any) -> str | None:
    """A key as a table has it, where 7 and 7.0 are one. A missing value has no text."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def distinct_texts(keys: Iterable[Any]) -> list[str]:
    """A text for each of some different keys, none of which is missing."""
    texts: dict[str, None] = {}
    for place, key in enumerate(keys):
        text = key_text(key) or ""
        # Such as 1 and "1".
        while text in texts:
            text = f"{text} ({type(key).__name__} {place})"
        texts[text] = None
    return list(texts)


def listed(values: Any) -> Iterable[Any]:
    """The values of a list, an array or a column, in the types that their library gives them."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        # `tolist` would make integers of nanoseconds.
        return list(values)
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            return getattr(values, method)()  # type: ignore[no-any-return]
    return values  # type: ignore[no-any-return]


def factorized(values: Iterable[Any]) -> tuple[Array, list[Any]]:
    """The position of each value among the different ones, or -1 if it is missing, and those."""
    codes: dict[Any, int] = {}
    keys: list[Any] = []

    def new_code(value: Any) -> int:
        if is_missing(value):
            return -1
        codes[value] = len(keys)
        keys.append(value)
        return codes[value]

    try:
        found = (codes[value] if value in codes else new_code(value) for value in values)
        return np.fromiter(found, np.int64), keys
    except TypeError as cause:
        raise InputError(f"a key must be text, a number, a date or the like: {cause}") from cause
