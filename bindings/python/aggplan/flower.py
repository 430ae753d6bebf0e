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
from flwr.common import EvaluateRes, FitIns, FitRes, Parameters, Scalar, ndarrays_to_parameters
from flwr.common.logger import log
from flwr.server import ClientManager
from flwr.server import strategy as legacy
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from . import _rows
from ._errors import InputError, JobWarning
from ._plan import run
from ._program import ProgramLike
from ._server import Server
from ._updates import checked_weight, conformed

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
    records = [record for it in contents for record in it.metric_records.values()]
    keys = [set(record) for record in records]
    shared = set.intersection(*keys)
    if odd := set.union(*keys) - shared:
        log(logging.WARNING, "aggplan leaves out metrics that some clients lack: %s", sorted(odd))
    trimmed = [RecordDict(dict(it)) for it in contents]
    for content in trimmed:
        [(name, record)] = content.metric_records.items()
        content[name] = MetricRecord({key: it for key, it in record.items() if key in shared})
    return trimmed


def _has_examples(client: object, weight: object) -> bool:
    """Whether a client's evaluation counts. Without examples, its metrics mean nothing."""
    try:
        checked_weight(weight)
    except InputError as reason:
        log(logging.WARNING, "aggplan leaves out the evaluation of client %s: %s", client, reason)
        return False
    return True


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


class _Round(Generic[_Client]):
    """The updates of one round, and the clients that were left out of it."""

    def __init__(self, server: Server, base: _Model | None) -> None:
        self._server = server
        self._base = base
        self.updates: dict[_Client, tuple[_Model, float]] = {}
        self.left_out: set[_Client] = set()

    def _leave_out(self, client: _Client, reason: object) -> None:
        log(logging.WARNING, "aggplan leaves out client %s: %s", client, reason)
        self.updates.pop(client, None)
        self.left_out.add(client)

    def add(self, client: _Client, decode: Callable[[], tuple[_Model, object]]) -> None:
        try:
            model, weight = decode()
            self.updates[client] = model, checked_weight(weight)
        except Exception as reason:  # NumPy raises several kinds for a damaged header.
            self._leave_out(client, reason)

    def _most_usual_model(self) -> _Model:
        models = [model for model, _ in self.updates.values()]
        [(usual, _)] = Counter(map(_signature, models)).most_common(1)
        return next(model for model in models if _signature(model) == usual)

    def _screen(self) -> None:
        like = self._base or self._most_usual_model()
        screen = self._server.screen(like, is_base=self._base is not None)
        for client, (model, weight) in list(self.updates.items()):
            try:
                update = conformed(model, like)
                screen.check(update)
            except InputError as reason:
                self._leave_out(client, reason)
            else:
                self.updates[client] = update, weight

    def aggregate(self, absent: int) -> _Model | None:
        """The next model, or None if too few clients are left. So many did not reply."""
        server = self._server
        if self.updates:
            self._screen()
        if shortage := server.shortage(len(self.updates), len(self.left_out), absent):
            log(logging.ERROR, "aggplan keeps the last model: %s", shortage)
            return None
        # The order of arrival must not change a bit.
        models, weights = zip(*(self.updates[it] for it in sorted(self.updates)), strict=True)
        inputs = {"weights": weights} if server.takes_weights else {}
        arguments = server.arguments(self._base, len(self.left_out), **inputs)
        with warnings.catch_warnings(action="ignore", category=JobWarning):
            outputs = run(server.program, models, **arguments)
        for warning in outputs.report["warnings"]:
            log(logging.WARNING, "aggplan: %s", warning)
        next_model: _Model = server.advance(outputs)
        return next_model


class Strategy(FedAvg):
    """A strategy for the Message API.

    The program gets the global model as `base`, if it has such an input. An output that has the
    name of an input is that input in the next round. The nodes whose updates cannot be used are
    listed in the metric `left-out`.

    `weighted` says whether the weights that the clients claim count. By default they do, unless
    the program is a rule for hostile clients. `options` are the keywords of `aggplan.run`, and the
    other keywords are those of `FedAvg`.
    """

    def __init__(
        self,
        program: ProgramLike = "mean",
        *,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        weighted: bool | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self._server = Server(
            program, inputs=inputs, params=params, options=options, weighted=weighted
        )
        self._arrays: ArrayRecord | None = None
        self._base: _Model | None = None
        self._asked = 0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        base = {name: _borrowed(it.data) for name, it in arrays.items()}
        if self._base is None:
            self._server.check_names(base, "make the ArrayRecord from a dict of named arrays")
        self._arrays = arrays
        self._base = base or None
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._asked = len(messages)
        return messages

    def _answers(self, replies: list[Message], *, is_train: bool) -> list[Message]:
        """The first reply of each node, unless it is an error."""
        answers, _ = self._check_and_log_replies(replies, is_train=is_train, validate=False)
        records = [record for it in answers for record in it.content.metric_records.values()]
        if answers and not any(self.weighted_by_key in record for record in records):
            raise InputError(
                f"no client reports the metric {self.weighted_by_key!r}, which `weighted_by_key` "
                "names as its weight"
            )
        firsts: dict[int, Message] = {}
        for answer in answers:
            firsts.setdefault(answer.metadata.src_node_id, answer)
        return list(firsts.values())

    def _weight(self, reply: Message) -> object:
        records = list(reply.content.metric_records.values())
        return records[0].get(self.weighted_by_key) if len(records) == 1 else None

    def _decoded(self, reply: Message) -> tuple[_Model, object]:
        arrays = reply.content.array_records
        if len(arrays) != 1 or len(reply.content.metric_records) != 1:
            raise InputError("it must have one ArrayRecord and one MetricRecord")
        [record] = arrays.values()
        return {name: _borrowed(it.data) for name, it in record.items()}, self._weight(reply)

    def _metrics(
        self, combine: Callable[[list[RecordDict], str], MetricRecord], answers: list[Message]
    ) -> MetricRecord | None:
        if not answers:
            return None
        contents = _with_shared_metrics([it.content for it in answers])
        try:
            return combine(contents, self.weighted_by_key)
        except (TypeError, ValueError, KeyError, OverflowError) as reason:
            # One client can cause this, with a list in place of a number.
            log(logging.WARNING, "aggplan cannot combine the clients' metrics: %s", reason)
            return None

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        answers = self._answers(replies, is_train=True)
        this: _Round[int] = _Round(self._server, self._base)
        for reply in answers:
            this.add(reply.metadata.src_node_id, partial(self._decoded, reply))
        # A node that does not reply in time is not even among the errors.
        model = this.aggregate(absent=max(self._asked, len(replies)) - len(answers))
        taken = [it for it in answers if it.metadata.src_node_id in this.updates]
        metrics = self._metrics(self.train_metrics_aggr_fn, taken) or MetricRecord()
        metrics["left-out"] = sorted(this.left_out)
        if model is None:
            # With None, a run that has no other round would end with an empty model.
            return self._arrays, metrics
        return ArrayRecord({name: Array(it) for name, it in model.items()}), metrics

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers = self._answers(list(replies), is_train=False)
        taken = [it for it in answers if _has_examples(it.metadata.src_node_id, self._weight(it))]
        return self._metrics(self.evaluate_metrics_aggr_fn, taken)


class LegacyStrategy(legacy.FedAvg):
    """`Strategy` for the legacy API, whose metric `left-out` has the clients' ids between commas.

    Tensors have no names there. `names` gives them some, in order. A program that finds tensors by
    their names, as with `buffers`, needs `names` or else a value for that parameter.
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
        firsts: dict[str, FitRes] = {}
        for client, result in results:
            firsts.setdefault(client.cid, result)
        this: _Round[str] = _Round(self._server, self._base)
        for cid, result in firsts.items():
            this.add(cid, partial(self._decoded, result))
        model = this.aggregate(absent=len(failures))
        metrics: dict[str, Scalar] = {}
        if self.fit_metrics_aggregation_fn and this.updates:
            taken = [firsts[cid] for cid in this.updates]
            metrics = self.fit_metrics_aggregation_fn(
                [(it.num_examples, it.metrics) for it in taken]
            )
        metrics["left-out"] = ",".join(sorted(this.left_out))
        if model is None:
            return None, metrics
        self._base = model
        return ndarrays_to_parameters(list(model.values())), metrics

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        taken = [
            (client, it) for client, it in results if _has_examples(client.cid, it.num_examples)
        ]
        return super().aggregate_evaluate(server_round, taken, failures)
