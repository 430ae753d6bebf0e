"""Any recipe or program as a strategy of Flower, for its Message API and its legacy one."""

import io
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import FitIns, FitRes, Parameters, Scalar, ndarrays_to_parameters
from flwr.common.logger import log
from flwr.server import ClientManager
from flwr.server import strategy as legacy
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from . import _rows
from ._errors import Error, InputError, JobWarning, RangeError
from ._plan import run
from ._program import ProgramLike
from ._server import Server, checked_weight, conformed

__all__ = ["LegacyStrategy", "Strategy"]

_Client = TypeVar("_Client", int, str)
_Model = dict[str, _rows.Array]


@lru_cache(maxsize=4096)
def _described(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file, npy = io.BytesIO(header), np.lib.format
    return (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )(file)


def _borrowed(data: bytes) -> _rows.Array:
    """The array inside the bytes of an .npy file."""
    start = 10 if data[6:7] == b"\x01" else 12
    start += int.from_bytes(data[8:start], "little")
    if start > 10_000:
        raise InputError("a tensor is not in NumPy's format")
    shape, is_column_major, dtype = _described(bytes(data[:start]))
    return _rows.array(
        np.frombuffer(data, dtype, offset=start).reshape(
            shape, order="F" if is_column_major else "C"
        )
    )


def _signature(model: _Model) -> frozenset[tuple[str, tuple[int, ...], str]]:
    return frozenset((name, it.shape, it.dtype.str) for name, it in model.items())


def _with_shared_metrics(contents: list[RecordDict]) -> list[RecordDict]:
    """Flower's mean divides by every client's weight, so a missing metric would count as 0."""
    keys = [set(record) for it in contents for record in it.metric_records.values()]
    shared = set.intersection(*keys)
    if not (odd := set.union(*keys) - shared):
        return contents
    log(logging.WARNING, "aggplan leaves out metrics that some clients lack: %s", sorted(odd))
    trimmed = [RecordDict(dict(it)) for it in contents]
    for content in trimmed:
        [(name, record)] = content.metric_records.items()
        content[name] = MetricRecord({key: it for key, it in record.items() if key in shared})
    return trimmed


class _Round(Generic[_Client]):
    """The updates of one round, and the clients that were left out of it."""

    def __init__(self, server: Server, base: _Model | None) -> None:
        self._server, self._base = server, base
        self.updates: dict[_Client, tuple[_Model, float]] = {}
        self.left_out: list[_Client] = []

    def _leave_out(self, client: _Client, reason: object) -> None:
        log(logging.WARNING, "aggplan leaves out client %s: %s", client, reason)
        self.updates.pop(client, None)
        self.left_out.append(client)

    def add(self, client: _Client, decode: Callable[[], tuple[_Model, object]]) -> None:
        try:
            model, weight = decode()
            self.updates[client] = model, checked_weight(weight)
        except Exception as reason:  # NumPy raises several kinds for a damaged header.
            self._leave_out(client, reason)

    def _conform(self) -> None:
        like = self._base
        if like is None and self.updates:
            models = [model for model, _ in self.updates.values()]
            usual = Counter(map(_signature, models)).most_common(1)[0][0]
            like = next(model for model in models if _signature(model) == usual)
        for client, (model, weight) in list(self.updates.items()):
            try:
                self.updates[client] = conformed(model, like or {}), weight
            except InputError as reason:
                self._leave_out(client, reason)

    def aggregate(self, has_failures: bool) -> _Model | None:
        """The next model, or None if what the clients sent leaves none."""
        self._conform()
        # The order of arrival must not change a bit.
        clients, server = sorted(self.updates), self._server
        if not clients:
            return None
        models, weights = zip(*map(self.updates.__getitem__, clients), strict=True)
        arguments = server.arguments(
            self._base, **({"weights": weights} if server.takes_weights else {})
        )
        try:
            with warnings.catch_warnings(action="ignore", category=JobWarning):
                outputs = run(server.program, models, **{**arguments, "non_finite": "drop"})
        except Error as error:
            for client, model in zip(clients, models, strict=True):
                if not all(np.isfinite(it).all() for it in model.values()):
                    self._leave_out(client, "it holds a NaN or an infinity")
            if not (self.left_out or has_failures or isinstance(error, RangeError)):
                raise
            log(logging.ERROR, "aggplan keeps the last model: %s", error)
            return None
        for row in outputs.report["dropped"]:
            self._leave_out(clients[int(row.split()[-1])], "it holds a NaN or an infinity")
        for warning in outputs.report["warnings"]:
            log(logging.WARNING, "aggplan: %s", warning)
        next_model: _Model = server.advance(outputs)
        return next_model


class Strategy(FedAvg):
    """A strategy for the Message API.

    The program gets the clients' weights as `weights` and the global model as `base`, if it has
    such inputs. An output that has the name of an input is that input in the next round. The nodes
    whose updates are malformed or not finite are listed in the metric `left-out`. `options` are the
    keywords of `aggplan.run`, and the other keywords are those of `FedAvg`.
    """

    def __init__(
        self,
        program: ProgramLike = "mean",
        *,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self._server = Server(program, inputs, params, options)
        self._base: _Model | None = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._base = {name: _borrowed(it.data) for name, it in arrays.items()} or None
        return super().configure_train(server_round, arrays, config, grid)

    def _decoded(self, reply: Message) -> tuple[_Model, object]:
        arrays, metrics = reply.content.array_records, reply.content.metric_records
        if (len(arrays), len(metrics)) != (1, 1):
            raise InputError("it must have one ArrayRecord and one MetricRecord")
        [record], [numbers] = arrays.values(), metrics.values()
        return {name: _borrowed(it.data) for name, it in record.items()}, numbers.get(
            self.weighted_by_key
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers, failures = self._check_and_log_replies(
            list(replies), is_train=True, validate=False
        )
        this: _Round[int] = _Round(self._server, self._base)
        for reply in answers:
            this.add(reply.metadata.src_node_id, partial(self._decoded, reply))
        model, metrics = this.aggregate(bool(failures)), MetricRecord()
        if contents := [it.content for it in answers if it.metadata.src_node_id in this.updates]:
            try:
                metrics = self.train_metrics_aggr_fn(
                    _with_shared_metrics(contents), self.weighted_by_key
                )
            except (TypeError, ValueError, KeyError, OverflowError) as reason:
                log(logging.WARNING, "aggplan cannot combine the clients' metrics: %s", reason)
        metrics["left-out"] = sorted(this.left_out)
        if model is None:
            return None, metrics
        return ArrayRecord({name: Array(it) for name, it in model.items()}), metrics


class LegacyStrategy(legacy.FedAvg):
    """`Strategy` for the legacy API, whose metric `left-out` has the clients' ids between commas.

    Tensors have no names there. `names` gives them some, in order, for patterns such as `buffers`.
    """

    def __init__(
        self,
        program: ProgramLike = "mean",
        *,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self._server, self._names = Server(program, inputs, params, options), names
        self._base = self._model(self.initial_parameters) if self.initial_parameters else None

    def __repr__(self) -> str:
        return f"aggplan.flower.LegacyStrategy(accept_failures={self.accept_failures})"

    def _model(self, parameters: Parameters) -> _Model:
        names = self._names or _rows.layer_names(len(parameters.tensors))
        if len(names) != len(parameters.tensors):
            raise InputError(f"there are {len(parameters.tensors)} tensors for {len(names)} names")
        return dict(zip(names, map(_borrowed, parameters.tensors), strict=True))

    def _decoded(self, result: FitRes) -> tuple[_Model, object]:
        return self._model(result.parameters), result.num_examples

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._base = self._model(parameters) if parameters.tensors else None
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if failures and not self.accept_failures:
            return None, {}
        this: _Round[str] = _Round(self._server, self._base)
        for client, result in results:
            this.add(client.cid, partial(self._decoded, result))
        model, metrics = this.aggregate(bool(failures)), {}
        if self.fit_metrics_aggregation_fn and this.updates:
            taken = [
                (it.num_examples, it.metrics)
                for client, it in results
                if client.cid in this.updates
            ]
            metrics = self.fit_metrics_aggregation_fn(taken)
        metrics["left-out"] = ",".join(sorted(this.left_out))
        if model is None:
            return None, metrics
        self._base = model
        return ndarrays_to_parameters(list(model.values())), metrics
