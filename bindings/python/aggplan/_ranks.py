"""Gives each client of a server the next LoRA adapter at a rank of its own.

A result's factors come with the most important direction first, so the first few are the best
adapter of a lower rank.
"""

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from . import _native, _rows
from ._updates import conformed, ranks_of


def _resized(values: _rows.Array, axis: int, rank: int) -> _rows.Array:
    missing = rank - values.shape[axis]
    if missing <= 0:
        return np.ascontiguousarray(values.take(range(rank), axis))
    shape = (*values.shape[:axis], missing, *values.shape[axis + 1 :])
    padding = np.zeros(shape)
    # A direction that is 0 in both factors could never be trained.
    if axis == 0:
        padding = np.random.default_rng(0).normal(scale=values[0].size ** -0.5, size=shape)
    return np.concatenate([values, padding.astype(values.dtype)], axis)


def _at_ranks(adapter: Mapping[str, Any], ranks: Mapping[str, int]) -> dict[str, Any]:
    tensors = dict(adapter)
    own_ranks = ranks_of(adapter)
    for name, tensor in adapter.items():
        module, axis = _native.rank_axis(str(name)) or ("", None)
        if module not in own_ranks or ranks.get(module, own_ranks[module]) == own_ranks[module]:
            continue
        values = _rows.array(tensor)
        if axis is None:
            # The scale is alpha over the rank.
            resized = np.asarray(values * (ranks[module] / own_ranks[module]), values.dtype)
        else:
            resized = _resized(values, axis, ranks[module])
        is_torch = _rows.is_torch(tensor)
        tensors[name] = sys.modules["torch"].from_numpy(resized) if is_torch else resized
    return tensors


class OwnRanks:
    """The last result at its full rank, and the ranks that the clients have sent."""

    def __init__(self) -> None:
        self._of_clients: dict[Hashable, dict[str, int]] = {}
        self._full: Mapping[str, Any] = {}
        self._published: dict[str, _rows.Array] = {}

    def note(self, client: Hashable, update: Mapping[str, Any]) -> None:
        self._of_clients[client] = ranks_of(update)

    def saved(self) -> dict[str, Any]:
        """What a server that resumes must know beside its global model."""
        return {"of_clients": self._of_clients, "full": self._full}

    def restore(self, saved: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        self._of_clients = saved["of_clients"]
        self._full = saved["full"]
        self._published = {name: _rows.array(it) for name, it in model.items()}

    def publish(
        self, result: Mapping[str, Any], like: Mapping[str, _rows.Array], *, keeps_ranks: bool
    ) -> dict[str, Any]:
        """The next global model, in the dtypes of the last one and perhaps in its ranks."""
        model = _at_ranks(result, ranks_of(like) if keeps_ranks else {})
        model = conformed(model, like, any_rank=True)
        self._full = result
        self._published = {name: _rows.array(it) for name, it in model.items()}
        return model

    def full(self, model: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a global model was cut from, unless something else has changed it since."""
        is_published = model.keys() == self._published.keys() and all(
            np.array_equal(_rows.array(model[name]), it) for name, it in self._published.items()
        )
        return self._full if is_published and self._full else model

    def for_client(self, client: Hashable, model: Mapping[str, Any]) -> dict[str, Any] | None:
        """The adapter for a client whose ranks are known, and are not those of the global model."""
        ranks = self._of_clients.get(client)
        if ranks is None or ranks == ranks_of(model):
            return None
        like = {name: _rows.array(it) for name, it in model.items()}
        return conformed(_at_ranks(self.full(model), ranks), like, any_rank=True)
