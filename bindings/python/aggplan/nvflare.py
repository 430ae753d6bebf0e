"""Any recipe or program as an aggregator of NVFlare."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants

from . import _rows
from ._arrivals import Arrivals
from ._errors import InputError, NonFiniteError
from ._server import Server, checked_weight, conformed

__all__ = ["Aggregator"]

_log = logging.getLogger(__name__)


class Aggregator(ModelAggregator):  # type: ignore[misc]
    """Folds or spills each update as it arrives.

    `program` is a recipe's name or a path. It gets each client's steps as `weights`, and as `base`
    the global model, or 0 for differences. An output that has the name of an input is that input in
    the next round. The clients whose updates are malformed or not finite are in the result's
    `meta["left_out"]`. `options` are the keywords of `aggplan.Arrivals`.
    """

    def __init__(
        self,
        program: str = "mean",
        inputs: dict[str, Any] | None = None,
        params: dict[str, Any] | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        FLComponent.__init__(self)
        super().__init__()
        # NVFlare writes a job's configuration from the attributes that have these names.
        self.program, self.inputs, self.params, self.options = program, inputs, params, options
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
            self._offered = 0
            # For each metric, its weighted sum and the total of the weights.
            self._metrics: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def _global_model(self) -> Mapping[str, Any] | None:
        learnable = self.fl_ctx.get_prop(AppConstants.GLOBAL_MODEL) if self.fl_ctx else None
        return (learnable or {}).get(ModelLearnableKey.WEIGHTS) or self._last

    def _checked(self, model: FLModel) -> tuple[dict[str, Any], float]:
        if not isinstance(model.params, Mapping) or not model.params:
            raise InputError("it has no parameters")
        if self._params_type not in (None, model.params_type):
            raise InputError(f"it is {model.params_type}, and the round is {self._params_type}")
        steps = (model.meta or {}).get(FLMetaKey.NUM_STEPS_CURRENT_ROUND)
        update = {
            name: it.materialize() if hasattr(it, "materialize") else it
            for name, it in model.params.items()
        }
        if self._params_type is None:
            self._like = {
                name: _rows.array(it) for name, it in (self._global_model() or update).items()
            }
        return conformed(update, self._like or {}), checked_weight(1 if steps is None else steps)

    def _client(self, model: FLModel) -> str:
        peer = self.fl_ctx.get_peer_context() if self.fl_ctx else None
        name = (model.meta or {}).get("client_name") or (peer and peer.get_identity_name())
        return str(name or f"update {self._offered}")

    def accept_model(self, model: FLModel) -> None:
        with self._lock:
            self._offered += 1
            client, server = self._client(model), self._server
            try:
                update, weight = self._checked(model)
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
            for name, value in (model.metrics or {}).items():
                if isinstance(value, Real) and math.isfinite(value):
                    self._metrics[name][0] += weight * float(value)
                    self._metrics[name][1] += weight

    def _leave_out(self, client: str, reason: object) -> None:
        _log.warning("aggplan leaves out %s: %s", client, reason)
        self._left_out[client] = str(reason)

    def _finished(self) -> Any:
        if self._arrivals is None or self._params_type is None:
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
