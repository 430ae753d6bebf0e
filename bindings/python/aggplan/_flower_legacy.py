"""The strategy for Flower's legacy API."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
)
from flwr.server import ClientManager
from flwr.server import strategy as legacy
from flwr.server.client_proxy import ClientProxy

from . import _rows
from ._errors import InputError
from ._flower_clients import Clients, Model, Sent, borrowed, has_examples, most_usual
from ._program import ProgramLike
from ._round import Round
from ._server import Server


def _checked_names(names: Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    if not listed or not all(isinstance(it, str) for it in listed):
        raise InputError("`names` must be a list with a name for each tensor")
    [(name, count)] = Counter(listed).most_common(1)
    if count > 1:
        raise InputError(f"`names` has {name!r} more than once")
    return listed


def _between_commas(values: Iterable[object]) -> str:
    return ",".join(map(str, values))


class LegacyStrategy(legacy.FedAvg):
    """A strategy for Flower's legacy API. It works like `Strategy`, but cannot resume.

    Metrics that are lists, such as `left-out`, are comma-separated strings.

    Tensors have no names in the legacy API, so `names` gives their names, in order. A program with
    a parameter of name patterns, such as `buffers`, needs either `names` or a value for that
    parameter.
    """

    def __init__(
        self,
        program: ProgramLike = "mean",
        *,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        weighted: bool | None = None,
        names: Sequence[str] | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self._server = Server(
            program, inputs=inputs, params=params, options=options, weighted=weighted
        )
        self._names = _checked_names(names)
        if self._names is None and (unmet := self._server.unmet_patterns()):
            raise InputError(
                f"`{unmet[0]}` finds tensors by their names, and the legacy API has none; give "
                f'`names`, such as list(model.state_dict()), or params={{"{unmet[0]}": ""}} if '
                "the model has no such tensors"
            )
        self._base = self._model(self.initial_parameters) if self.initial_parameters else None

    def __repr__(self) -> str:
        return f"aggplan.flower.LegacyStrategy(accept_failures={self.accept_failures})"

    def _model(self, parameters: Parameters) -> Model:
        names = self._names or _rows.layer_names(len(parameters.tensors))
        if len(names) != len(parameters.tensors):
            raise InputError(f"there are {len(parameters.tensors)} tensors for {len(names)} names")
        return dict(zip(names, map(borrowed, parameters.tensors), strict=True))

    def _decoded(self, result: FitRes) -> Sent:
        return Sent(self._model(result.parameters), result.num_examples, result.metrics)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._server.check_round()
        self._base = self._model(parameters) if parameters.tensors else None
        asked = super().configure_fit(server_round, parameters, client_manager)
        return [(to, FitIns(self._for_client(to, parameters), it.config)) for to, it in asked]

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        asked = super().configure_evaluate(server_round, parameters, client_manager)
        return [(to, EvaluateIns(self._for_client(to, parameters), it.config)) for to, it in asked]

    def _for_client(self, client: ClientProxy, parameters: Parameters) -> Parameters:
        ranks = self._server.ranks
        if ranks is None or not parameters.tensors:
            return parameters
        own = ranks.for_client(client.cid, self._model(parameters))
        return ndarrays_to_parameters(list(own.values())) if own else parameters

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if failures and not self.accept_failures:
            return None, {}
        firsts: dict[str, FitRes] = {}
        for client, result in results:
            firsts.setdefault(client.cid, result)
        like = self._base or most_usual(partial(self._decoded, it) for it in firsts.values())
        this = Round(self._server, like, self._base, gathers=True)
        clients: Clients[str] = Clients(self._server, this, knows_model=self._base is not None)
        for cid, result in firsts.items():
            clients.offer(cid, partial(self._decoded, result))
        outcome = clients.aggregate(absent=len(failures))
        metrics: dict[str, Scalar] = {}
        if self.fit_metrics_aggregation_fn and this.clients:
            taken = [firsts[cid] for cid in this.clients]
            metrics = self.fit_metrics_aggregation_fn(
                [(it.num_examples, it.metrics) for it in taken]
            )
        metrics["left-out"] = _between_commas(sorted(clients.left_out))
        if outcome is None:
            return None, metrics
        for name, value in outcome.metrics.items():
            metrics[name] = _between_commas(value) if isinstance(value, list) else value
        if outcome.clients:
            metrics["clients"] = _between_commas(outcome.clients)
        self._base = outcome.model
        return ndarrays_to_parameters(list(outcome.model.values())), metrics

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        taken = [
            (client, it) for client, it in results if has_examples(client.cid, it.num_examples)
        ]
        return super().aggregate_evaluate(server_round, taken, failures)
