"""The plans that a server keeps from round to round."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._job import checked_inputs
from ._outputs import Outputs
from ._plan import Prepared, optimize, run
from ._program import Program


class RoundPlans:
    """Plans a server's job again only if its model, its parameters or its inputs are others."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._prepared: Prepared | None = None
        self._prepared_for: object = None
        # A job on arrival is made anew for each round, and keeps the decisions of the last.
        self.precedents = _native.Precedents()

    def __reduce__(self) -> tuple[object, tuple[Program]]:
        return RoundPlans, (self._program,)

    def run(self, rows: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]) -> Outputs:
        """`arguments` are the keywords of `aggplan.run`."""
        if arguments.get("state") is not None:
            # A plan would keep the folder locked between the rounds.
            return run(self._program, rows, **arguments, _precedents=self.precedents)
        tensors = {(name, it.shape, it.dtype) for row in rows for name, it in row.items()}
        wanted = (tensors, repr(arguments["params"]), list(arguments["inputs"]))
        if self._prepared is None or wanted != self._prepared_for:
            self._prepared = optimize(self._program, rows, **arguments)._prepare()
            self._prepared_for = wanted
        return self._prepared.run(rows, checked_inputs(arguments["inputs"]))
