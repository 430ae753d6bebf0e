import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from . import _frames, _keys
from ._errors import warn
from ._rows import Array, Structure

if TYPE_CHECKING:
    from ._native import Keys, Report, _List, _Results


_PLAIN = Structure()


class Outputs(dict[str, Any]):
    """A dict of a run's outputs, by name. Outputs that were written to files are not in it."""

    _report: "Report"
    columns: list[str]
    """The column names, if the stack is a table with named columns."""
    _groups: Callable[[], dict[str, list[Any]]]

    @cached_property
    def groups(self) -> dict[str, list[Any]]:
        """The group keys: for each key column, its value in each group. A null key is None."""
        return self._groups()

    @cached_property
    def report(self) -> dict[str, Any]:
        """The run's report, with the fields that `--report` writes."""
        return dict(json.loads(self._report.json()))

    def __getstate__(self) -> dict[str, Any]:
        return {"report": self.report, "columns": self.columns, "groups": self.groups}


def _listed(groups: Callable[[], _frames.Groups]) -> dict[str, list[Any]]:
    def plain(keys: Any) -> list[Any]:
        values = list(_keys.listed(keys))
        if not hasattr(keys, "isna"):
            return values
        # pandas has several values for a null.
        return [None if is_null else it for it, is_null in zip(values, keys.isna(), strict=True)]

    return {name: plain(keys) for name, keys in groups().items()}


@dataclass(slots=True)
class Shaper:
    """Gives results the structure that the inputs had."""

    kinds: dict[str, str]
    structure: Structure = _PLAIN
    frame: _frames.Frame | None = None
    # Keys come back as text. For each input of them, what turns that into the caller's value.
    originals: dict[str, Callable[[str], Any]] = field(default_factory=dict)

    def _groups(
        self, fields: list[tuple[str, "Keys"]], repeats: int = 1
    ) -> Callable[[], _frames.Groups]:
        """Many keys take longer than their sums, so they wait until they are asked for."""
        if not fields:
            return dict
        originals = self.originals
        if self.frame is not None and not originals:
            # Later, the frame may have changed.
            return {name: self.frame.keys(name, keys, repeats) for name, keys in fields}.copy

        def of_texts(name: str, keys: "Keys") -> list[Any]:
            original = originals.get(name, str)
            each = (None if text is None else original(text) for text in keys.texts())
            return [key for key in each for _ in range(repeats)]

        return cache(lambda: {name: of_texts(name, keys) for name, keys in fields})

    def _with_list(
        self, values: Array, listed: "_List", fields: list[tuple[str, "Keys"]]
    ) -> tuple[Array, _frames.Groups]:
        """A line for each group and each number of a list, which is one more column of keys."""
        name, numbers = listed
        lines = values.reshape(-1, values.shape[-1])
        keys = self._groups(fields, len(numbers))()
        return lines, {**keys, name: numbers * (len(lines) // len(numbers))}

    def outputs(self, results: "_Results") -> Outputs:
        outputs = Outputs()
        outputs._report = results[1]
        outputs.columns = []
        groups: Callable[[], _frames.Groups] = dict
        for name, tensors, columns, listed, fields in results[0]:
            # All outputs that have keys have the same ones.
            if fields and groups is dict:
                groups = self._groups(fields)
            values = {it[0]: self.structure.tensor(*it[1:]) for it in tensors}
            # A frame is one tensor, so an output with a number for each tensor has no columns.
            is_of_whole_frame = self.frame is not None and not columns
            if self.kinds[name] in ("scalar", "per_row") or is_of_whole_frame:
                outputs[name] = values[""][()]
            elif self.frame is not None and listed is not None:
                lines, keys = self._with_list(values[""], listed, fields)
                outputs[name] = self.frame.result(lines, columns, keys)
            elif self.frame is not None:
                outputs[name] = self.frame.result(values[""], columns, groups() if fields else {})
            else:
                outputs[name] = self.structure.join(values)
            outputs.columns = columns or outputs.columns
        outputs._groups = partial(_listed, groups)
        for warning in results[1].warnings():
            warn(warning)
        return outputs
