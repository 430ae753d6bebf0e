import json
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _frames
from ._errors import JobWarning
from ._rows import Structure

if TYPE_CHECKING:
    from ._native import Report, _Results


class Outputs(dict[str, Any]):
    """The outputs that went to memory, by name."""

    _report: "Report"
    columns: list[str]
    """The names of the columns, if the stack was a table that has them."""
    groups: dict[str, list[Any]]
    """For each column of keys, its value in each group."""

    @cached_property
    def report(self) -> dict[str, Any]:
        """What happened, as `--report` writes it."""
        return dict(json.loads(self._report.json()))

    def __getstate__(self) -> dict[str, Any]:
        return {"report": self.report, "columns": self.columns, "groups": self.groups}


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
        outputs._report, outputs.columns, outputs.groups = results[1], [], {}
        for name, tensors, columns, fields in results[0]:
            values = {it[0]: self.structure.tensor(*it[1:]) for it in tensors}
            keys = {key: list(map(self.originals.get(key, str), texts)) for key, texts in fields}
            if self.kinds[name] in ("scalar", "per_row"):
                outputs[name] = values[""][()]
            elif self.frame is not None:
                outputs[name] = _frames.result(self.frame, values[""], columns, keys)
            else:
                outputs[name] = self.structure.join(values)
            outputs.columns, outputs.groups = columns or outputs.columns, keys or outputs.groups
        for warning in results[1].warnings():
            warnings.warn(warning, JobWarning, stacklevel=4)
        return outputs
