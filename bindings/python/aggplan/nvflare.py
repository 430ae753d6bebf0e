"""An NVFlare aggregator that aggregates with any recipe or program."""

import logging
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.filter import Filter
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLMetaKey, ReservedKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import ModelLearnableKey, make_model_learnable
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg

from . import _rows
from ._arrivals import Arrivals
from ._errors import InputError
from ._resume import ResumeDir
from ._round import MissingMetric, Outcome, Round
from ._server import Server
from ._updates import added, as_model, numbers

__all__ = ["Aggregator", "OwnRank", "ResumingFedAvg"]

_log = logging.getLogger(__name__)

_PARAMS_TYPES = {DataKind.WEIGHTS: ParamsType.FULL, DataKind.WEIGHT_DIFF: ParamsType.DIFF}
# The input that gets the model where `base` is 0.
_GLOBAL_MODEL = "global_model"
# Where an aggregator leaves its clients' ranks for the filter.
_RANKS = "aggplan.ranks"


class _NoUpdate(InputError):
    """A client failed or came late, which is no sign that it is hostile."""


def _dxo(shareable: Shareable) -> DXO:
    try:
        return from_shareable(shareable)
    except (TypeError, ValueError) as cause:
        raise InputError(f"it is not a DXO: {cause}") from cause


def _unpacked(shareable: Shareable, fl_ctx: FLContext) -> FLModel:
    """The update in a result of this round's task, or else why there is none."""
    if (code := shareable.get_return_code()) and code != ReturnCode.OK:
        raise _NoUpdate(f"its task ended with {code}")
    its_round = shareable.get_cookie(AppConstants.CONTRIBUTION_ROUND)
    if its_round != (this_round := fl_ctx.get_prop(AppConstants.CURRENT_ROUND)):
        raise _NoUpdate(f"it is for round {its_round}, and this is round {this_round}")
    # The conversion would call any other kind a full model.
    if (kind := _dxo(shareable).data_kind) not in _PARAMS_TYPES:
        raise InputError(f"it is {kind}, and must be WEIGHTS or WEIGHT_DIFF")
    try:
        return FLModelUtils.from_shareable(shareable, fl_ctx)
    except (TypeError, ValueError) as cause:
        raise InputError(f"it is not a model: {cause}") from cause


def _typed(tensor: Any) -> Any:
    # A model from a job's JSON is lists, in which a weight of 0 looks like an integer.
    return tensor if hasattr(tensor, "dtype") else _rows.array(tensor).astype(np.float64)


def _loaded(value: Any) -> Any:
    """A tensor, which may have been offloaded to disk."""
    return value.materialize() if hasattr(value, "materialize") else value


class _Metrics:
    """The weighted mean of each metric that is finite, over the clients that report it."""

    def __init__(self) -> None:
        self._sums: dict[str, _rows.Array] = {}
        self._weights: dict[str, float] = {}

    def add(self, metrics: Mapping[str, Any], weight: float) -> None:
        for name, value in metrics.items():
            found = numbers(_loaded(value))
            if found is None or not np.isfinite(found).all():
                continue
            total = self._sums.setdefault(name, np.zeros(found.shape))
            if total.size == found.size:
                total += weight * found.reshape(total.shape)
                self._weights[name] = self._weights.get(name, 0) + weight

    def means(self) -> dict[str, Any]:
        means = {name: total / self._weights[name] for name, total in self._sums.items()}
        return {name: it.item() if it.size == 1 else it for name, it in means.items()}


@dataclass
class _Job:
    """What the first update that is taken settles for its round."""

    params_type: ParamsType
    round: Round
    knows_model: bool
    # Whether the clients sent differences, which were added to the model.
    is_of_differences: bool = False


@dataclass
class _Round:
    job: _Job | None = None
    # The model that the workflow sent to the clients.
    sent: Mapping[str, Any] | None = None
    offered: int = 0
    taken: set[str] = field(default_factory=set)
    # Why each client has no update in the round, and those of them that sent a bad one.
    left_out: dict[str, str] = field(default_factory=dict)
    faulty: set[str] = field(default_factory=set)
    # Those of them that lack a metric which the program takes.
    without_metric: set[str] = field(default_factory=set)
    # The first client that offered each kind.
    kinds: dict[ParamsType, str] = field(default_factory=dict)
    metrics: _Metrics = field(default_factory=_Metrics)
    # NVFlare only logs what is raised as an update comes, so it is kept for the round's end.
    failure: Exception | None = None


class Aggregator(ModelAggregator):  # type: ignore[misc]
    """An NVFlare aggregator that aggregates or spills each update as it arrives.

    `program` is a recipe's name or a path. Its `base` is the global model, or 0 for `DIFF` updates.
    An output with the name of an input becomes that input in the next round. `options` are keywords
    of `aggplan.Arrivals`. The result's `meta["left_out"]` says why each client was left out.

    `weighted` says whether each client's number of steps is its weight. By default it is, unless
    the program is a Byzantine-robust rule.

    A `per_row` input that `inputs` does not give is filled from each client's metric of that name.
    The program's scalar and `per_row` outputs become metrics of the result.

    `expected_data_kind` is "WEIGHTS" or "WEIGHT_DIFF". A client that sends the other kind is left
    out. Without this keyword, a round with both kinds is an error.

    `exclude_vars` is a regular expression, searched for in each tensor's name. Matching tensors may
    be missing from an update, and are not in the result.
    """

    def __init__(
        self,
        program: str = "mean",
        inputs: dict[str, Any] | None = None,
        params: dict[str, Any] | None = None,
        options: dict[str, Any] | None = None,
        *,
        weighted: bool | None = None,
        expected_data_kind: DataKind | str | None = None,
        exclude_vars: str | None = None,
    ) -> None:
        FLComponent.__init__(self)
        super().__init__()
        # NVFlare writes a job's configuration from the attributes that have these names.
        self.program = program
        self.inputs = inputs
        self.params = params
        self.options = options
        self.weighted = weighted
        self.expected_data_kind = expected_data_kind
        self.exclude_vars = exclude_vars
        if expected_data_kind not in (None, *_PARAMS_TYPES):
            raise InputError(
                f"`expected_data_kind` must be WEIGHTS or WEIGHT_DIFF, not {expected_data_kind!r}"
            )
        try:
            self._excluded = re.compile(exclude_vars) if exclude_vars else None
        except (re.error, TypeError) as cause:
            raise InputError(f"`exclude_vars` is not a regular expression: {cause}") from cause
        if not isinstance(options, Mapping | None):
            raise InputError(f"`options` must be a dict, not a {type(options).__name__}")
        of_job = dict(options or {})
        self._expected = of_job.pop("expected", None)
        self._server = Server(
            program, inputs=inputs, params=params, options=of_job, weighted=weighted
        )
        # This raises what only a job on arrival refuses. Nothing starts before a first row.
        if not self._server.ranks:
            arguments = self._server.arguments({})
            Arrivals(self._server.program, expected=self._expected, **arguments).close()
        self._lock = threading.RLock()
        self._round = _Round()
        self._last: Mapping[str, Any] | None = None
        self._has_checked_names = False

    def reset_stats(self) -> None:
        with self._lock:
            if self._round.job is not None:
                self._round.job.round.close()
            self._round = _Round()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == AppEventType.ROUND_STARTED:
            if self._server.ranks:
                fl_ctx.set_prop(_RANKS, self._server.ranks, private=True, sticky=True)
            with self._lock:
                self._round.sent = None
        elif event_type == AppEventType.BEFORE_TRAIN_TASK:
            self._note_sent(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE))

    def _note_sent(self, task: Shareable | None) -> None:
        """`FedAvg(model=...)` shows its first model only in the task that it sends."""
        with self._lock, suppress(InputError):
            # Filters may have changed the task by the time that it goes to a second client.
            if self._round.sent is not None or not task:
                return
            dxo = _dxo(task)
            if dxo.data_kind == DataKind.WEIGHTS:
                self._round.sent = dict(dxo.data)

    def _included(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: _loaded(it)
            for name, it in tensors.items()
            if not (self._excluded and self._excluded.search(str(name)))
        }

    def _whole_model(self) -> Mapping[str, Any]:
        learnable = self.fl_ctx.get_prop(AppConstants.GLOBAL_MODEL) if self.fl_ctx else None
        found = self._round.sent or (learnable or {}).get(ModelLearnableKey.WEIGHTS) or self._last
        return found or {}

    def _global_model(self) -> dict[str, Any] | None:
        found = self._whole_model()
        tensors = self._included(found)
        if found and not tensors:
            raise InputError("`exclude_vars` leaves no tensor of the model")
        return {name: _typed(it) for name, it in tensors.items()} or None

    def _client(self, name: object) -> str:
        self._round.offered += 1
        return str(name or f"update {self._round.offered}")

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """Takes an update from `ScatterAndGather`, and returns whether it was accepted."""
        with self._lock:
            self.fl_ctx = fl_ctx
            peer = fl_ctx.get_peer_context()
            # The update's own `client_name` is whatever the client wrote there.
            client = self._client(
                shareable.get_peer_prop(ReservedKey.IDENTITY_NAME, None)
                or (peer and peer.get_identity_name())
            )
            try:
                model = _unpacked(shareable, fl_ctx)
            except InputError as reason:
                self._leave_out(client, reason)
                return False
            return self._offer(model, client)

    def accept_model(self, model: FLModel) -> None:
        """Takes an update from `FedAvg`, which names the client and filters out late updates."""
        with self._lock:
            self._offer(model, self._client((model.meta or {}).get("client_name")))

    def _offer(self, model: FLModel, client: str) -> bool:
        if self._round.failure is not None:
            return False
        try:
            return self._take(model, client)
        except Exception as failure:
            _log.error("aggplan cannot go on with this round: %s", failure)
            self._round.failure = failure
            return False

    def _take(self, model: FLModel, client: str) -> bool:
        """Says whether an update is taken. What it raises is no fault of the client."""
        this = self._round
        server = self._server
        kind = model.params_type
        start = self._global_model() if this.job is None else None
        start_arrays = as_model(start or {})
        # The difference of two factors is no factor, so it is added to what the client got.
        sent = self._sent_to(client) if server.ranks and kind == ParamsType.DIFF else None
        try:
            tensors = self._tensors(model, client)
            if sent is not None:
                tensors = added(sent, tensors, is_partial=server.mismatch != "error")
                kind = ParamsType.FULL
            like = this.job.round.like if this.job else start_arrays or as_model(tensors)
        except InputError as reason:
            self._leave_out(client, reason)
            return False
        job = this.job or self._job(kind, like, start)
        steps = (model.meta or {}).get(FLMetaKey.NUM_STEPS_CURRENT_ROUND)
        metrics = {"local_steps": steps, **(model.metrics or {})}
        metrics = {name: _loaded(it) for name, it in metrics.items() if it is not None}
        try:
            update = job.round.checked(tensors, 1 if steps is None else steps, metrics)
        except InputError as reason:
            self._leave_out(client, reason)
            return False
        self._check_names(like)
        job.is_of_differences = sent is not None
        this.job = job
        job.round.add(client, update)
        this.taken.add(client)
        this.left_out.pop(client, None)
        this.faulty.discard(client)
        this.metrics.add(model.metrics or {}, update.weight)
        return True

    def _job(
        self, kind: ParamsType, like: dict[str, _rows.Array], start: dict[str, Any] | None
    ) -> _Job:
        server = self._server
        if start is None and server.mismatch != "error":
            raise InputError("updates that lack tensors need the global model, and none is known")
        base = 0 if kind == ParamsType.DIFF else start
        inputs = {}
        if kind == ParamsType.DIFF and start and _GLOBAL_MODEL in server.program.inputs:
            inputs[_GLOBAL_MODEL] = start
        gathers = server.ranks is not None
        this = Round(server, like, base, gathers=gathers, expected=self._expected, inputs=inputs)
        return _Job(kind, this, knows_model=start is not None)

    def _sent_to(self, client: str) -> dict[str, Any]:
        model = self._global_model()
        if model is None:
            raise InputError("differences of factors need the global model, and none is known")
        ranks = self._server.ranks
        return (ranks and ranks.for_client(client, model)) or model

    def _check_names(self, model: Mapping[str, _rows.Array]) -> None:
        """Only as training starts, since no later value says more about a tensor's role."""
        if not self._has_checked_names:
            self._server.check_names(model, "give it the patterns of such tensors")
            self._has_checked_names = True

    def _tensors(self, model: FLModel, client: str) -> dict[str, Any]:
        if client in self._round.taken:
            raise InputError("the round already has one from this client")
        tensors = self._included(model.params) if isinstance(model.params, Mapping) else {}
        if not tensors:
            raise InputError("it has no parameters")
        kind = model.params_type
        if self.expected_data_kind is None:
            self._round.kinds.setdefault(kind, client)
            if len(self._round.kinds) > 1:
                raise InputError("the round has both full models and differences")
        elif kind != (expected := _PARAMS_TYPES[self.expected_data_kind]):
            raise InputError(f"it is {kind}, and must be {expected}")
        return tensors

    def _leave_out(self, client: str, reason: InputError) -> None:
        _log.warning("aggplan leaves out an update of %s: %s", client, reason)
        if client in self._round.taken:
            return
        self._round.left_out[client] = str(reason)
        if not isinstance(reason, _NoUpdate):
            self._round.faulty.add(client)
        if isinstance(reason, MissingMetric):
            self._round.without_metric.add(client)

    def _finished(self) -> Outcome | None:
        """The round's result, or None if too few clients are left."""
        this = self._round
        if this.failure is not None:
            raise this.failure
        if len(this.kinds) > 1:
            raise InputError(
                f"{this.kinds[ParamsType.FULL]} sent a full model and "
                f"{this.kinds[ParamsType.DIFF]} a difference; say which is right with "
                "`expected_data_kind`"
            )
        if not this.taken and this.faulty and this.faulty == this.without_metric:
            raise InputError(f"no client can be used: {this.left_out[min(this.faulty)]}")
        absent = len(this.left_out) - len(this.faulty)
        if shortage := self._server.shortage(len(this.taken), len(this.faulty), absent):
            _log.error("aggplan keeps the last model: %s", shortage)
            return None
        assert this.job is not None, "an update was taken"
        warn = partial(_log.warning, "aggplan: %s")
        return this.job.round.finish(list(this.faulty), knows_model=this.job.knows_model, warn=warn)

    def aggregate_model(self) -> FLModel:
        """Returns the round's model, or an empty `DIFF` if too few clients are left.

        This method raises every error of the round's job, including errors from while the updates
        arrived.
        """
        with self._lock:
            this = self._round
            before = self._whole_model()
            try:
                outcome = self._finished()
            finally:
                self.reset_stats()
            metrics = this.metrics.means()
            meta: dict[str, Any] = {"left_out": this.left_out}
            if outcome is None or this.job is None:
                return FLModel(ParamsType.DIFF, {}, metrics=metrics or None, meta=meta)
            model = outcome.model
            if this.job.is_of_differences:
                # A difference would have left the excluded tensors in the model.
                model = {**before, **model}
            if this.job.params_type == ParamsType.FULL:
                self._last = model
            if outcome.clients:
                meta["clients"] = outcome.clients
            metrics.update(outcome.metrics)
            return FLModel(this.job.params_type, model, metrics=metrics or None, meta=meta)


class ResumingFedAvg(FedAvg):  # type: ignore[misc]
    """NVFlare's `FedAvg` workflow, with each round committed to the folder `resume_dir`.

    After a restart, the workflow resumes from the last committed round, and runs up to `num_rounds`
    in total. `aggregator` must be an `Aggregator`. The other arguments are those of `FedAvg`.
    """

    model: Any
    start_round: int
    num_rounds: int

    def __init__(self, *args: Any, resume_dir: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.aggregator, Aggregator):
            raise InputError("`aggregator` must be an aggplan.nvflare.Aggregator")
        self.resume_dir = os.fspath(resume_dir)
        self._folder = ResumeDir(resume_dir, self.aggregator._server)
        self._first_round = self.start_round

    def run(self) -> None:
        if self.model is None:
            self.model = self.load_model()
        if not isinstance(self.model, FLModel):
            self.model = FLModel(params=self.model)
        with self._folder.opened(self.model.params or {}) as progress:
            if progress:
                self.model.params = progress.model
                self.start_round += progress.rounds
                self.num_rounds = max(0, self.num_rounds - progress.rounds)
                # The kill may have come between the commit and the persistor.
                self._publish(self.model)
            del progress
            super().run()

    def _publish(self, model: FLModel) -> None:
        learnable = make_model_learnable(model.params, model.meta)
        self.fl_ctx.set_prop(AppConstants.GLOBAL_MODEL, learnable, private=True, sticky=True)
        # With a stop condition, only the best model is saved.
        if not self.stop_condition:
            self.save_model(model)

    def sample_clients(self, *args: Any, **kwargs: Any) -> Any:
        # No client should train for a round that is refused.
        self.aggregator._server.check_round()
        return super().sample_clients(*args, **kwargs)

    def update_model(self, model: FLModel, aggr_result: FLModel) -> FLModel:
        model = super().update_model(model, aggr_result)
        self._folder.commit(self.current_round - self._first_round + 1, model.params)
        return model


class OwnRank(Filter):  # type: ignore[misc]
    """A filter for the server's task data, which sends each client a LoRA adapter of its own rank.

    NVFlare sends one task to all clients, so only a filter can vary the adapter. Use the filter
    with an `Aggregator` that has the option adapters="product". A client that has not replied yet
    gets the global adapter unchanged.
    """

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        ranks = fl_ctx.get_prop(_RANKS)
        peer = fl_ctx.get_peer_context()
        if ranks is None or peer is None or "DXO" not in shareable:
            return shareable
        dxo = from_shareable(shareable)
        if dxo.data_kind != DataKind.WEIGHTS:
            return shareable
        own = ranks.for_client(peer.get_identity_name(), dxo.data)
        if own is None:
            return shareable
        # The clients share the task's data.
        copy = Shareable(shareable)
        return DXO(dxo.data_kind, own, dict(dxo.meta)).update_shareable(copy)
