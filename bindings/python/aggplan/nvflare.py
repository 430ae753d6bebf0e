"""Any recipe or program as an aggregator of NVFlare."""

import logging
import math
import re
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLMetaKey, ReservedKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from . import _rows
from ._arrivals import Arrivals
from ._errors import InputError, NonFiniteError
from ._server import Server, checked_weight, conformed

__all__ = ["Aggregator"]

_log = logging.getLogger(__name__)

_PARAMS_TYPES = {DataKind.WEIGHTS: ParamsType.FULL, DataKind.WEIGHT_DIFF: ParamsType.DIFF}


def _dxo(shareable: Shareable) -> DXO:
    try:
        return from_shareable(shareable)
    except (TypeError, ValueError) as cause:
        raise InputError(f"it is not a DXO: {cause}") from cause


def _unpacked(shareable: Shareable, fl_ctx: FLContext) -> FLModel:
    """The update in a result of this round's task, or else why there is none."""
    if (code := shareable.get_return_code()) and code != ReturnCode.OK:
        raise InputError(f"its task ended with {code}")
    its_round = shareable.get_cookie(AppConstants.CONTRIBUTION_ROUND)
    if its_round != (this_round := fl_ctx.get_prop(AppConstants.CURRENT_ROUND)):
        raise InputError(f"it is for round {its_round}, and this is round {this_round}")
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


class Aggregator(ModelAggregator):  # type: ignore[misc]
    """Folds or spills each update as it arrives.

    `program` is a recipe's name or a path. It gets each client's steps as `weights`, and as `base`
    the global model, or 0 for differences. An output that has the name of an input is that input in
    the next round. The clients whose updates are malformed or not finite are in the result's
    `meta["left_out"]`. `options` are the keywords of `aggplan.Arrivals`.

    `expected_data_kind` is "WEIGHTS" or "WEIGHT_DIFF", and leaves out updates of the other kind.
    Without it, a round that has both kinds is an error. Tensors in whose names the regular
    expression `exclude_vars` is found are not needed in an update, and are not in the result.
    """

    def __init__(
        self,
        program: str = "mean",
        inputs: dict[str, Any] | None = None,
        params: dict[str, Any] | None = None,
        options: dict[str, Any] | None = None,
        *,
        expected_data_kind: DataKind | str | None = None,
        exclude_vars: str | None = None,
    ) -> None:
        FLComponent.__init__(self)
        super().__init__()
        # NVFlare writes a job's configuration from the attributes that have these names.
        self.program, self.inputs, self.params, self.options = program, inputs, params, options
        self.expected_data_kind, self.exclude_vars = expected_data_kind, exclude_vars
        if expected_data_kind not in (None, *_PARAMS_TYPES):
            raise InputError(
                f"`expected_data_kind` must be WEIGHTS or WEIGHT_DIFF, not {expected_data_kind!r}"
            )
        try:
            self._excluded = re.compile(exclude_vars) if exclude_vars else None
        except (re.error, TypeError) as cause:
            raise InputError(f"`exclude_vars` is not a regular expression: {cause}") from cause
        self._server, self._lock = Server(program, inputs, params, options), threading.RLock()
        self._arrivals: Arrivals | None = None
        self._last: Mapping[str, Any] | None = None
        self.reset_stats()

    def reset_stats(self) -> None:
        with self._lock:
            if self._arrivals is not None:
                self._arrivals.close()
            self._arrivals, self._params_type = None, None
            self._like: dict[str, _rows.Array] | None = None
            self._left_out: dict[str, str] = {}
            self._taken: set[str] = set()
            # The first client that offered each kind.
            self._kinds: dict[ParamsType, str] = {}
            self._sent: Mapping[str, Any] | None = None
            self._offered = 0
            # For each metric, its weighted sum and the total of the weights.
            self._metrics: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == AppEventType.ROUND_STARTED:
            with self._lock:
                self._sent = None
        elif event_type == AppEventType.BEFORE_TRAIN_TASK:
            self._note_sent(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE))

    def _note_sent(self, task: Shareable | None) -> None:
        """`FedAvg(model=...)` shows its first model only in the task that it sends."""
        with self._lock, suppress(InputError):
            # Filters may have changed the task by the time that it goes to a second client.
            if self._sent is None and task and (dxo := _dxo(task)).data_kind == DataKind.WEIGHTS:
                self._sent = dict(dxo.data)

    def _included(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: it.materialize() if hasattr(it, "materialize") else it
            for name, it in tensors.items()
            if not (self._excluded and self._excluded.search(str(name)))
        }

    def _global_model(self) -> dict[str, Any] | None:
        learnable = self.fl_ctx.get_prop(AppConstants.GLOBAL_MODEL) if self.fl_ctx else None
        found = self._sent or (learnable or {}).get(ModelLearnableKey.WEIGHTS) or self._last
        return {name: _typed(it) for name, it in self._included(found or {}).items()} or None

    def _check_kind(self, kind: ParamsType, client: str) -> None:
        if self.expected_data_kind is None:
            self._kinds.setdefault(kind, client)
            if len(self._kinds) > 1:
                raise InputError("the round has both full models and differences")
        elif kind != (expected := _PARAMS_TYPES[self.expected_data_kind]):
            raise InputError(f"it is {kind}, and must be {expected}")

    def _checked(self, model: FLModel, client: str) -> tuple[dict[str, Any], float]:
        if client in self._taken:
            raise InputError("the round already has one from this client")
        if not (update := isinstance(model.params, Mapping) and self._included(model.params)):
            raise InputError("it has no parameters")
        self._check_kind(model.params_type, client)
        steps = (model.meta or {}).get(FLMetaKey.NUM_STEPS_CURRENT_ROUND)
        if self._params_type is None:
            self._like = {
                name: _rows.array(it) for name, it in (self._global_model() or update).items()
            }
        return conformed(update, self._like or {}), checked_weight(1 if steps is None else steps)

    def _client(self, name: object) -> str:
        self._offered += 1
        return str(name or f"update {self._offered}")

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """Takes an update from `ScatterAndGather`, and says whether it is in the round."""
        with self._lock:
            self.fl_ctx, peer = fl_ctx, fl_ctx.get_peer_context()
            # The update's own `client_name` is whatever the client wrote there.
            client = self._client(
                shareable.get_peer_prop(ReservedKey.IDENTITY_NAME, None)
                or (peer and peer.get_identity_name())
            )
            try:
                model = _unpacked(shareable, fl_ctx)
            except InputError as reason:
                return self._leave_out(client, reason)
            return self._take(model, client)

    def accept_model(self, model: FLModel) -> None:
        """Takes an update from `FedAvg`, which names its client and holds back late ones."""
        with self._lock:
            self._take(model, self._client((model.meta or {}).get("client_name")))

    def _take(self, model: FLModel, client: str) -> bool:
        server = self._server
        try:
            update, weight = self._checked(model, client)
        except InputError as reason:
            return self._leave_out(client, reason)
        if self._params_type is None:
            base = 0 if model.params_type == ParamsType.DIFF else self._global_model()
            self._arrivals = Arrivals(server.program, **server.arguments(base))
        assert self._arrivals is not None
        try:
            self._arrivals.add(
                update, client, **({"weights": weight} if server.takes_weights else {})
            )
        except NonFiniteError:
            return self._leave_out(client, "it holds a NaN or an infinity")
        self._params_type = model.params_type
        self._taken.add(client)
        self._left_out.pop(client, None)
        for name, value in (model.metrics or {}).items():
            if isinstance(value, Real) and math.isfinite(value):
                self._metrics[name][0] += weight * float(value)
                self._metrics[name][1] += weight
        return True

    def _leave_out(self, client: str, reason: object) -> bool:
        _log.warning("aggplan leaves out an update of %s: %s", client, reason)
        if client not in self._taken:
            self._left_out[client] = str(reason)
        return False

    def _finished(self) -> Any:
        if len(self._kinds) > 1:
            raise InputError(
                f"{self._kinds[ParamsType.FULL]} sent a full model and "
                f"{self._kinds[ParamsType.DIFF]} a difference; say which is right with "
                "`expected_data_kind`"
            )
        if self._arrivals is None or self._params_type is None:
            _log.error("aggplan keeps the last model: the round has no usable update")
            return None
        try:
            return self._server.advance(self._arrivals.finish())
        except InputError as error:
            if not self._left_out:
                raise
            _log.error("aggplan keeps the last model: %s", error)
            return None

    def aggregate_model(self) -> FLModel:
        """The round's model. If the clients that were left out leave none, an empty difference."""
        with self._lock:
            try:
                params = self._finished()
                if params is not None and self._params_type == ParamsType.FULL:
                    self._last = params
                return FLModel(
                    params={} if params is None else params,
                    params_type=ParamsType.DIFF if params is None else self._params_type,
                    metrics={
                        name: total / weight for name, (total, weight) in self._metrics.items()
                    }
                    or None,
                    meta={"left_out": self._left_out},
                )
            finally:
                self.reset_stats()
