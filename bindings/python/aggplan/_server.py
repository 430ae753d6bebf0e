"""What a federated server does from round to round, in any framework."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _rows
from ._check import check, fed_back
from ._errors import InputError
from ._outputs import Outputs
from ._program import ProgramLike, loaded
from ._ranks import OwnRanks
from ._round_plans import RoundPlans
from ._updates import Screen, is_bfloat16, is_float, rank_axis

# The options of a job that would have no effect in a server, and why.
_IDLE_OPTIONS = {
    "inputs": "it is an argument of its own",
    "params": "it is an argument of its own",
    "output": "the first output is the next model",
    "json": "nothing is printed",
    "non_finite": "a client that sends a NaN or an infinity is always left out",
    "missing": "it is for tables",
    "stack": "it is for .npy files",
    "concat": "it is for .npy files",
}
# These ask for what a server does anyway.
_FULFILLED_OPTIONS = [("non_finite", "drop")]

_OPTIONS_FOR_ALL_AT_ONCE = {"cluster", "exclude", "include", "keep_from", "plan", "save_plan"}

_GREATEST = {
    "f16": float(np.finfo(np.float16).max),
    "bf16": float.fromhex("0x1.fep127"),
    "f32": float(np.finfo(np.float32).max),
    "f64": float(np.finfo(np.float64).max),
}

# Flower numbers a list of arrays, and NVFlare those of each Keras layer.
_POSITION = re.compile(r"(.*_nvf_)?\d+")


def _dict(name: str, given: object) -> dict[str, Any]:
    """The entries of an argument, without those that are None, which stands for the default."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`{name}` must be a dict, not a {type(given).__name__}")
    return {key: value for key, value in (given or {}).items() if value is not None}


def _effective(options: dict[str, Any]) -> dict[str, Any]:
    effective = {}
    for spelling, value in options.items():
        name = str(spelling).replace("-", "_")
        if name not in _IDLE_OPTIONS:
            effective[name] = value
        elif value is not False and (name, value) not in _FULFILLED_OPTIONS:
            raise InputError(f"a server has no option `{name}`: {_IDLE_OPTIONS[name]}")
    return effective


class Server:
    """Gives a program the clients' weights, the global model as `base`, and its last outputs.

    Making one raises every mistake that shows without the model.
    """

    def __init__(
        self,
        program: ProgramLike,
        *,
        inputs: Mapping[str, Any] | None,
        params: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
        weighted: bool | None,
    ) -> None:
        self.program = loaded(program)
        self.plans = RoundPlans(self.program)
        self._inputs = _dict("inputs", inputs)
        self._params = _dict("params", params)
        self._options = _effective(_dict("options", options))
        self.mismatch = self._options.get("mismatch", "error")
        # The server has the model, and fills in what an update lacks itself.
        if self.mismatch == "base":
            del self._options["mismatch"]
        # It is None unless the model is a LoRA adapter, whose factors stand for their products.
        self.ranks = OwnRanks() if self._options.get("adapters") == "product" else None
        if self.ranks:
            self._options.setdefault("rank", "max")
        elif self._options.get("rank") is not None:
            raise InputError('in a server, `rank` needs adapters="product"')
        self._first, kind = next(iter(self.program.outputs.items()))
        if kind != "per_column":
            raise InputError(f"the first output is the next model, but `{self._first}` is {kind}")
        if self.program._stack in self._inputs:
            raise InputError(f"`{self.program._stack}` is given, but it is the clients' updates")
        self.takes_base = "base" in self.program.inputs and "base" not in self._inputs
        self.takes_weights = self._takes_weights(weighted)
        if not self.takes_weights and self._lacks_weights():
            self._inputs["weights"] = 1
        self.state: dict[str, Any] = {}
        # A state folder feeds the outputs back itself.
        if "state" not in self._options:
            for name in fed_back(self.program):
                self.state[name] = self._inputs.pop(name, self.program._inputs[name].default)
        # The `per_row` inputs that clients may report, and those of them that the program needs.
        self.metric_inputs = self._open_inputs()
        self.needed_metrics = list(self.metric_inputs)
        self._small_outputs: list[str] = []
        self.check_round()
        self._settle_what_is_optional()

    def _open_inputs(self) -> list[str]:
        taken = {"weights", *self._inputs, *fed_back(self.program)}
        inputs = self.program._inputs.items()
        return [
            name
            for name, it in inputs
            if it.kind == "per_row" and not it.is_key and name not in taken
        ]

    def _settle_what_is_optional(self) -> None:
        """Finds the metrics that the job can do without, and the small outputs that it can have."""
        for name in self.metric_inputs:
            self.needed_metrics.remove(name)
            if not self._passes_check():
                self.needed_metrics.append(name)
        for name, kind in self.program.outputs.items():
            if kind in ("scalar", "per_row"):
                self._small_outputs.append(name)
                if not self._passes_check():
                    self._small_outputs.pop()

    def _passes_check(self) -> bool:
        try:
            self.check_round()
        except InputError:
            return False
        return True

    def check_round(self, **values: float) -> None:
        """Raises what refuses the next round whatever the updates, or with a client's `values`."""
        self._check(None, 0, **values)

    def _lacks_weights(self) -> bool:
        return self.program.inputs.get("weights") == "per_row" and "weights" not in self._inputs

    def _takes_weights(self, weighted: bool | None) -> bool:
        if not isinstance(weighted, bool | None):
            raise InputError(f"`weighted` must be True, False or None, not {weighted!r}")
        if weighted is None:
            # A hostile client could claim any weight, and so outvote the others.
            return self._lacks_weights() and not self._is_robust()
        if weighted and "weights" in self._inputs:
            raise InputError("`weighted=True` takes the clients' weights, but `inputs` has others")
        if weighted and not self._lacks_weights():
            raise InputError("`weighted=True` needs a program with the per_row input `weights`")
        return weighted

    def _is_robust(self) -> bool:
        robustness = self.program._robustness
        if robustness is None:
            return False
        return robustness.needs is None or robustness.needs in self._params

    def _params_without(self, left_out: int) -> dict[str, Any]:
        """The parameters once so many clients are left out, each as one of the faulty."""
        name = self.program._robustness.faulty if self.program._robustness else None
        if name is None or left_out == 0:
            return self._params
        faulty = self._params.get(name, self.program._parameters[name].default)
        if faulty is None:
            return self._params
        return {**self._params, name: max(0.0, float(faulty) - left_out)}

    def _output(self) -> dict[str, None]:
        return dict.fromkeys([self._first, *self.state, *self._small_outputs])

    def _check(self, rows: int | None, left_out: int, /, **values: float) -> None:
        to_come = [name for name in self.needed_metrics if name not in values]
        if self.takes_base:
            to_come.append("base")
        if self.takes_weights:
            to_come.append("weights")
        check(
            self.program,
            inputs={**self.state, **self._inputs, **values},
            params=self._params_without(left_out),
            output=self._output(),
            options=self._options,
            to_come=to_come,
            rows=rows,
        )

    def shortage(self, taken: int, left_out: int, absent: int) -> str | None:
        """Why a round has too few clients, if those that are left out or absent are the cause.

        If all of them together would not do either, that is the server's mistake, and is raised.
        """
        if taken == 0:
            return "the round has no usable update"
        if left_out + absent == 0:
            return None
        try:
            self._check(taken, left_out)
        except InputError as reason:
            self._check(taken + left_out + absent, 0)
            return str(reason)
        return None

    def unmet_patterns(self) -> list[str]:
        """The parameters whose default looks for tensors by names that the user has not chosen."""
        parameters = self.program._parameters.items()
        return [name for name, it in parameters if it.patterns and name not in self._params]

    def check_names(self, model: Mapping[str, _rows.Array], advice: str) -> None:
        """Refuses a model whose tensors are only numbered, if it may have a running variance.

        That is a positive vector, and its mean has the same shape.
        """
        unmet = self.unmet_patterns()
        if not unmet or not all(_POSITION.fullmatch(str(name)) for name in model):
            return
        vectors = {name: it for name, it in model.items() if it.ndim == 1 and it.dtype.kind == "f"}
        lengths = Counter(it.size for it in vectors.values())
        for name, vector in vectors.items():
            if vector.size > 0 and lengths[vector.size] > 1 and (vector > 0).all():
                raise InputError(
                    f"the model's tensors are only numbered, so `{unmet[0]}` cannot tell whether "
                    f"tensor {name!r} is a running variance; {advice}, or give "
                    f'params={{"{unmet[0]}": ""}} if the model has none'
                )

    def screen(self, like: Mapping[str, _rows.Array], *, is_base: bool) -> Screen:
        """The test of a round's values. `is_base` says that the clients started from `like`."""
        floats = {name: it.dtype for name, it in like.items() if is_float(it.dtype)}
        limits = {dtype: self._greatest_change(dtype) for dtype in set(floats.values())}
        by_name = {name: limits[it] for name, it in floats.items()}
        for name, limit in by_name.items():
            if self.ranks and rank_axis(name) is not None:
                # A weight changes by sums of the products of two such values.
                by_name[name] = math.sqrt(min(limit, _GREATEST["f32"])) / 1000
        return Screen(like if is_base else None, by_name)

    def _greatest_change(self, dtype: np.dtype[Any]) -> float:
        """The greatest change of a tensor whose square every state can hold."""
        own = "bf16" if is_bfloat16(dtype) else f"f{8 * dtype.itemsize}"
        natural = _GREATEST.get(own, math.inf)
        greatest = math.inf
        for name in fed_back(self.program):
            if self.program.outputs[name] != "per_column":
                continue
            asked = self.program._dtypes[name]
            holds = _GREATEST.get(asked.name or "", natural)
            greatest = min(greatest, max(holds, natural) if asked.may_be_wider else holds)
        return math.sqrt(greatest)

    def arguments(self, base: Any, left_out: int = 0, /, **inputs: Any) -> dict[str, Any]:
        """The keywords of a round's job."""
        given = {**self.state, **self._inputs, **inputs}
        if self.mismatch == "skip" and base is not None:
            given.setdefault("base", base)
        if self.takes_base:
            if base is None:
                raise InputError(
                    "the program needs the global model as its `base`, and none is known"
                )
            given["base"] = self.ranks.full(base) if self.ranks and base else base
        return {
            **self._options,
            "inputs": given,
            "params": self._params_without(left_out),
            "output": self._output(),
        }

    def advance(self, outputs: Outputs) -> Any:
        """Keeps a round's state, and returns its model."""
        self.state = {name: outputs[name] for name in self.state}
        return outputs[self._first]

    def small_outputs(self, outputs: Outputs) -> dict[str, Any]:
        """The outputs of a round that are a number, or a number for each client or group."""
        return {name: outputs[name] for name in self._small_outputs if np.ndim(outputs[name]) < 2}

    def can_run_on_arrival(self) -> bool:
        """Whether its job can do without all the updates at once."""
        has_lists = any(np.ndim(it) > 0 for it in self._params.values())
        return not (self.ranks or has_lists or self._options.keys() & _OPTIONS_FOR_ALL_AT_ONCE)

    def has_state_folder(self) -> bool:
        return "state" in self._options
