"""What a federated server does from round to round, in any framework."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from . import _rows
from ._errors import InputError
from ._outputs import Outputs
from ._program import ProgramLike, loaded


class Server:
    """Gives a program the clients' weights, the global model as `base`, and its last outputs."""

    def __init__(
        self,
        program: ProgramLike,
        inputs: Mapping[str, Any] | None,
        params: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
    ) -> None:
        self.program, self._inputs, self._params = loaded(program), dict(inputs or {}), params
        self._options, (kinds, outputs) = (
            dict(options or {}),
            (self.program.inputs, self.program.outputs),
        )
        self._first = next(iter(outputs))
        if outputs[self._first] != "per_column":
            raise InputError(
                f"the first output is the next model, but `{self._first}` is {outputs[self._first]}"
            )
        self.takes_weights = kinds.get("weights") == "per_row" and "weights" not in self._inputs
        self.takes_base = "base" in kinds and "base" not in self._inputs
        # A state folder feeds them back itself.
        fed_back = [
            name
            for name, kind in outputs.items()
            if kinds.get(name) == kind and "state" not in self._options
        ]
        self.state: dict[str, Any] = {
            name: self._inputs.pop(name, self.program._inputs[name].default) for name in fed_back
        }

    def arguments(self, base: Any, **inputs: Any) -> dict[str, Any]:
        """The keywords of a round's job."""
        if self.takes_base and base is None:
            raise InputError("the program needs the global model as its `base`, and none is known")
        given = {
            **self.state,
            **self._inputs,
            **inputs,
            **({"base": base} if self.takes_base else {}),
        }
        return {
            **self._options,
            "inputs": given,
            "params": self._params,
            "output": dict.fromkeys([self._first, *self.state]),
        }

    def advance(self, outputs: Outputs) -> Any:
        """Keeps a round's state, and returns its model."""
        self.state = {name: outputs[name] for name in self.state}
        return outputs[self._first]


def checked_weight(weight: object) -> float:
    if not isinstance(weight, Real) or not 0 < float(weight) < math.inf:
        raise InputError(f"its weight is {weight!r:.40}, and must be a positive number")
    return float(weight)


def conformed(update: Mapping[str, Any], like: Mapping[str, _rows.Array]) -> dict[str, Any]:
    """An update with the tensors and the dtypes of a model, or else why it is malformed."""
    if update.keys() != like.keys():
        odd = min(map(str, update.keys() ^ like.keys()))
        raise InputError(
            f"tensor {odd!r:.200} is {'missing' if odd in like else 'not in the model'}"
        )
    tensors = {}
    for name, wanted in like.items():
        found = _rows.array(update[name])
        if found.shape != wanted.shape:
            raise InputError(
                f"tensor {name!r} has the shape {found.shape}, and must have {wanted.shape}"
            )
        tensors[name] = (
            update[name] if found.dtype == wanted.dtype else _cast(name, found, wanted.dtype)
        )
    return tensors


def _cast(name: str, found: _rows.Array, dtype: np.dtype[Any]) -> _rows.Array:
    if found.dtype.kind in "biuf" and dtype.kind in "biuf":
        # What does not fit a float becomes an infinity, for which the client is left out.
        with np.errstate(all="ignore"):
            cast = found.astype(dtype)
        if dtype.kind == "f" or np.array_equal(cast, found):
            return cast
    raise InputError(f"tensor {name!r} is {found.dtype}, and must be {dtype}")
