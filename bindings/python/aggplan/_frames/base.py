"""What the frames of all libraries share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeAlias

from .. import _native
from .._errors import Error, InputError
from .._rows import Array

# Numbers of the stack; numbers that must be named; what can only be keys; what cannot be used.
Kind: TypeAlias = Literal["data", "numbers", "keys", "other"]
# For each column of keys, its value in each group: a list, or a column of the frame's library.
Groups: TypeAlias = dict[str, Any]


class Used(NamedTuple):
    """A column that a job reads."""

    place: int
    is_key: bool


@contextmanager
def refusing() -> Iterator[None]:
    """Turns what another library raises into an error of ours."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        raise InputError(f"the data frame cannot be read: {cause}") from cause


class Frame(ABC):
    """A frame for one job. No column is converted before the job reads it."""

    def __init__(self, columns: Sequence[tuple[str, Kind]], rows: int) -> None:
        self._columns = columns
        self._rows = rows
        self._loaded: dict[Used, _native.Column] = {}

    def source(self) -> _native.Source:
        return _native.Source.frame(self._columns, self._rows, self._load)

    def _load(self, columns: list[tuple[int, bool]]) -> list[_native.Column]:
        used = [Used(*it) for it in columns]
        # All come at once, since a query may give its rows in another order each time.
        if not all(it in self._loaded for it in used):
            with refusing():
                self._loaded = dict(zip(used, self._convert(used), strict=True))
        return [self._loaded[it] for it in used]

    def keys(self, name: str, keys: _native.Keys, repeats: int = 1) -> Any:
        """The key of each group so many times, taken from the frame so that it has its type."""
        used = next(it for it in self._loaded if it.is_key and self._columns[it.place][0] == name)
        return self._take(used.place, self._loaded[used].first_rows(keys).repeat(repeats))

    @abstractmethod
    def _convert(self, used: list[Used]) -> list[_native.Column]:
        """The values of each of these columns."""

    @abstractmethod
    def _take(self, place: int, rows: Array) -> Any:
        """Some rows of a column that was converted."""

    @abstractmethod
    def result(self, values: Array, columns: list[str], groups: Groups) -> Any:
        """A result that has the frame's columns, as a frame of the same library."""
