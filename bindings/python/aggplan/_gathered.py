"""A round whose updates are kept until its end, for a job that needs them all at once."""

from collections.abc import Mapping
from typing import Any

from ._outputs import Outputs
from ._server import Server


class Gathered:
    """It is fed as an `Arrivals` is."""

    def __init__(self, server: Server, base: Any, inputs: Mapping[str, Any]) -> None:
        self._server = server
        self._base = base
        self._inputs = inputs
        self._updates: dict[Any, tuple[Any, dict[str, Any]]] = {}
        self._left_out: set[str] = set()

    def add(self, row: Any, name: Any, /, **values: Any) -> None:
        self._updates[name] = row, values

    def leave_out(self, name: str) -> None:
        self._left_out.add(name)

    def finish(self) -> Outputs:
        # The order of arrival must not change a bit.
        rows, values = zip(*(self._updates[it] for it in sorted(self._updates)), strict=True)
        inputs = {name: [it[name] for it in values] for name in values[0]}
        arguments = self._server.arguments(
            self._base, len(self._left_out), **self._inputs, **inputs
        )
        return self._server.plans.run(rows, arguments)

    def close(self) -> None:
        self._updates.clear()
