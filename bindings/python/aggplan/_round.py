"""One round of a server, in any framework: takes the updates one at a time, and ends in a model."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native, _rows
from ._arrivals import Arrivals
from ._errors import InputError, JobWarning
from ._gathered import Gathered
from ._server import Server
from ._updates import checked_weight, conformed, numbers


@dataclass
class Update:
    """What a client sent, once it is known to be usable."""

    tensors: dict[str, Any]
    weight: float
    # Its value of each `per_row` input.
    values: dict[str, float]


@dataclass
class Outcome:
    model: Any
    # The program's small outputs. One for each client is a list, in the order of `clients`.
    metrics: dict[str, float | list[float]]
    # Sorted. It is empty unless some metric has a value for each.
    clients: list[Any]


class Round:
    """`like` has the model's tensors. `base` is the model, 0 for differences, or None if unknown.

    With `gathers`, the updates are kept as they are until the end. Otherwise each is folded or
    spilled, for about `expected` of them. `inputs` are those of this round alone, and
    `extra_bytes` are added to the option `memory`.
    """

    def __init__(
        self,
        server: Server,
        like: dict[str, _rows.Array],
        base: Any,
        *,
        gathers: bool,
        expected: int | None = None,
        inputs: Mapping[str, Any] | None = None,
        extra_bytes: int = 0,
    ) -> None:
        server.check_round()
        self._server = server
        self.like = like
        self._base = base
        self._screen = server.screen(like, is_base=isinstance(base, Mapping))
        self._inputs = inputs or {}
        self._gathers = gathers
        self._expected = expected
        self._extra_bytes = extra_bytes
        self._job: Arrivals | Gathered | None = None
        # The first update settles which of the optional metrics are inputs.
        self._metric_inputs: list[str] | None = None
        self.clients: list[Any] = []

    def checked(
        self, tensors: Mapping[str, Any], weight: object, metrics: Mapping[str, Any]
    ) -> Update:
        """An update, or else why its client is left out."""
        server = self._server
        own = conformed(
            tensors,
            self.like,
            any_rank=server.ranks is not None,
            is_partial=server.mismatch != "error",
        )
        self._screen.check(own)
        if server.mismatch == "base":
            own = {name: own[name] if name in own else self._unchanged(name) for name in self.like}
        return Update(own, checked_weight(weight), self._values(metrics))

    def _unchanged(self, name: str) -> Any:
        if self._base is None:
            raise InputError(f"tensor {name!r} is missing, and no global model is known")
        is_model = isinstance(self._base, Mapping)
        return self.like[name] if is_model else np.zeros_like(self.like[name])

    def _values(self, metrics: Mapping[str, Any]) -> dict[str, float]:
        server = self._server
        reported = {str(name).replace("-", "_"): it for name, it in metrics.items()}
        defaults = {name: server.program._inputs[name].default for name in server.metric_inputs}
        names = self._metric_inputs
        if names is None:
            names = [
                name
                for name, default in defaults.items()
                if name in server.needed_metrics or name in reported or default is not None
            ]
        values = {}
        for name in names:
            value = reported.get(name, defaults[name])
            if value is None:
                raise MissingMetric(f"it reports no metric `{name}`, which the program takes")
            found = numbers(value)
            if found is None or found.size != 1 or not math.isfinite(found.item()):
                raise InputError(f"its `{name}` is {value!r:.40}, and must be a finite number")
            values[name] = float(found.item())
        if values:
            # One client's value must not fail a `require` for all.
            server.check_round(**values)
        return values

    def add(self, client: Any, update: Update) -> None:
        """What it raises is no fault of the client."""
        server = self._server
        if self._job is None:
            self._job = self._start(update)
            self._metric_inputs = list(update.values)
        weights = {"weights": update.weight} if server.takes_weights else {}
        self._job.add(update.tensors, client, **weights, **update.values)
        self.clients.append(client)
        if server.ranks:
            server.ranks.note(client, update.tensors)

    def _start(self, first: Update) -> Arrivals | Gathered:
        server = self._server
        if self._gathers:
            return Gathered(server, self._base, self._inputs)
        # A result is of PyTorch's tensors if the updates are.
        like = {**self.like, **first.tensors}
        arguments = server.arguments(self._base, **self._inputs)
        if "memory" in arguments:
            arguments["memory"] = _native.bytes_of(str(arguments["memory"])) + self._extra_bytes
        arguments["_precedents"] = server.plans.precedents
        return Arrivals(server.program, like=like, expected=self._expected, **arguments)

    def finish(
        self, faulty: list[Any], *, knows_model: bool, warn: Callable[[str], None]
    ) -> Outcome:
        """Runs the rest of the job, and keeps its state. The `faulty` clients were left out."""
        server = self._server
        assert self._job is not None, "an update was taken"
        for client in faulty:
            self._job.leave_out(client)
        with warnings.catch_warnings(action="ignore", category=JobWarning):
            outputs = self._job.finish()
        for warning in outputs.report["warnings"]:
            warn(warning)
        model = server.advance(outputs)
        if server.ranks:
            model = server.ranks.publish(model, self.like, keeps_ranks=knows_model)
        outcome = Outcome(model, {}, [])
        rows = sorted(self.clients) if self._gathers else self.clients
        for name, output in server.small_outputs(outputs).items():
            values = np.asarray(output, np.float64).tolist()
            if server.program.outputs[name] == "per_row":
                by_client = dict(zip(rows, values, strict=True))
                outcome.clients = sorted(rows)
                values = [by_client[client] for client in outcome.clients]
            outcome.metrics[name] = values
        return outcome

    def close(self) -> None:
        if self._job is not None:
            self._job.close()


class MissingMetric(InputError):
    """If every client lacks it, the mistake is the server's."""
