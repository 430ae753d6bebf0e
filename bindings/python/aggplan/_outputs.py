import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from . import _frames
from ._errors import JobWarning
from ._rows import Structure

if TYPE_CHECKING:
    from ._native import Keys, Report, _Results


class Outputs(dict[str, Any]):
    """The outputs that went to memory, by name."""

    _report: "Report"
    columns: list[str]
    """The names of the columns, if the stack was a table that has them."""
    _groups: Callable[[], dict[str, list[Any]]]

    @cached_property
    def groups(self) -> dict[str, list[Any]]:
        """For each column of keys, its value in each group."""
        return self._groups()

    @cached_property
    def report(self) -> dict[str, Any]:
        """What happened, as `--report` writes it."""
        return dict(json.loads(self._report.json()))

    def __getstate__(self) -> dict[str, Any]:
        return {"report": self.report, "columns": self.columns, "groups": self.groups}


def _keys(fields: list[tuple[str, "Keys"]], originals: _frames.Originals) -> dict[str, list[Any]]:
    return {name: list(map(originals.get(name, str), keys.texts())) for name, keys in fields}


@dataclass
class Shaper:
    """Gives results the structure that the inputs had."""

    kinds: dict[str, str]
    structure: Structure = field(default_factory=Structure)
    frame: type | None = None
    # Keys come back as text. For each column of them, what turns that into the caller's value.
    originals: _frames.Originals = field(default_factory=dict)

    def outputs(self, results: "_Results") -> Outputs:
        outputs = Outputs()
        outputs._report, outputs.columns, outputs._groups = results[1], [], dict
        for name, tensors, columns, fields in results[0]:
            values = {it[0]: self.structure.tensor(*it[1:]) for it in tensors}
            keys = partial(_keys, fields, self.originals)
            if self.kinds[name] in ("scalar", "per_row"):
                outputs[name] = values[""][()]
            elif self.frame is not None:
                outputs[name] = _frames.result(self.frame, values[""], columns, keys())
            else:
                outputs[name] = self.structure.join(values)
            outputs.columns = columns or outputs.columns
            outputs._groups = keys if fields else outputs._groups
        for warning in results[1].warnings():
            warnings.warn(warning, JobWarning, stacklevel=4)
        return outputs
