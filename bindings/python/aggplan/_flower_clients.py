"""What both of Flower's APIs do with the clients of a round."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import numpy as np
from flwr.common.logger import log

from . import _rows
from ._errors import InputError
from ._round import MissingMetric, Outcome, Round
from ._server import Server
from ._updates import checked_weight

_Client = TypeVar("_Client", int, str)
Model = dict[str, _rows.Array]


@lru_cache(maxsize=4096)
def _described(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file, npy = io.BytesIO(header), np.lib.format
    return (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )(file)


def borrowed(data: bytes) -> _rows.Array:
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


def _signature(model: Model) -> frozenset[tuple[str, tuple[int, ...], str]]:
    return frozenset((name, it.shape, it.dtype.str) for name, it in model.items())


def has_examples(client: object, weight: object) -> bool:
    """Whether a client's evaluation counts. Without examples, its metrics mean nothing."""
    try:
        checked_weight(weight)
    except InputError as reason:
        log(logging.WARNING, "aggplan leaves out the evaluation of client %s: %s", client, reason)
        return False
    return True


@dataclass
class Sent:
    """What a client sent, before it is checked."""

    tensors: Model
    weight: object
    metrics: Mapping[str, Any]


def most_usual(decoders: Iterable[Callable[[], Sent]]) -> Model:
    """The tensors that most clients sent, for a server that has no model yet."""
    models = []
    for decode in decoders:
        with suppress(Exception):  # That client is named once it is left out.
            models.append(decode().tensors)
    counts = Counter(map(_signature, models))
    return max(models, key=lambda model: counts[_signature(model)], default={})


class Clients(Generic[_Client]):
    """Those of one round: whose update is taken, and who is left out."""

    def __init__(self, server: Server, this: Round, *, knows_model: bool) -> None:
        self._server = server
        self._round = this
        self._knows_model = knows_model
        # Each with the complaint about a metric that it lacks, if that is the cause.
        self.left_out: dict[_Client, str | None] = {}

    def offer(self, client: _Client, decode: Callable[[], Sent]) -> bool:
        """Says whether the update is taken."""
        try:
            sent = decode()
            update = self._round.checked(sent.tensors, sent.weight, sent.metrics)
        except Exception as reason:  # NumPy raises several kinds for a damaged header.
            log(logging.WARNING, "aggplan leaves out client %s: %s", client, reason)
            self.left_out[client] = str(reason) if isinstance(reason, MissingMetric) else None
            return False
        self._round.add(client, update)
        return True

    def aggregate(self, absent: int) -> Outcome | None:
        """The next model, or None if too few clients are left. So many did not reply."""
        taken = len(self._round.clients)
        reasons = list(self.left_out.values())
        if not taken and reasons and all(reasons):
            raise InputError(f"no client can be used: {reasons[0]}")
        if shortage := self._server.shortage(taken, len(self.left_out), absent):
            log(logging.ERROR, "aggplan keeps the last model: %s", shortage)
            return None
        warn = partial(log, logging.WARNING, "aggplan: %s")
        return self._round.finish(list(self.left_out), knows_model=self._knows_model, warn=warn)
