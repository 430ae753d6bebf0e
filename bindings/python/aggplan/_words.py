"""Spells the values and options of a call as a command line has them."""

import os
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = str | os.PathLike[str]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_number(value: object) -> bool:
    return isinstance(value, Real | np.bool_) or getattr(value, "shape", None) == ()


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or isinstance(value, np.ndarray) and value.ndim == 1


def text(value: Any) -> str:
    if is_path(value):
        return os.fspath(value)  # type: ignore[no-any-return]
    if is_sequence(value):
        return ",".join(map(text, value))
    return repr(float(value)) if is_number(value) else str(value)


def words(name: str, value: Any) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if name == "header" and value is False:
        yield "--no-header"
    elif value is None or isinstance(value, bool):
        yield from [flag] if value else []
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={choice}" for key, choice in value.items())
    elif isinstance(value, Collection) and not isinstance(value, str):
        yield from (f"{flag}={it}" for it in value)
    elif isinstance(value, float) and value.is_integer():
        yield f"{flag}={value:.0f}"
    elif name == "dtype":
        yield f"{flag}={getattr(value, '__name__', str(value)).removeprefix('torch.')}"
    else:
        yield f"{flag}={os.fspath(value) if is_path(value) else value}"
