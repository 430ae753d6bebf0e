"""Trains a classifier through Flower's server loop. Two of ten clients are poisoned.

    pip install "./bindings/python[flower]"
    FLWR_TELEMETRY_ENABLED=0 python examples/flower_poisoned.py

The data is made up, and the clients run in this process.
"""

import logging
from collections.abc import Iterable
from typing import cast

import numpy as np
from aggplan.flower import Strategy
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CLIENTS, POISONED, ROUNDS, FEATURES = range(10), {3, 7}, 8, 20


def samples(seed: int) -> tuple[Floats, NDArray[np.bool_]]:
    x = np.random.default_rng(seed).standard_normal((200, FEATURES))
    return x, x @ np.linspace(-1, 1, FEATURES) > 0


def train(message: Message) -> Message:
    client = message.metadata.dst_node_id
    x, y = samples(client)
    start = weights = message.content.array_records["arrays"]["weights"].numpy()
    for _ in range(5):
        weights = weights - x.T @ ((1 + np.tanh(x @ weights / 2)) / 2 - y) / len(y)
    if client in POISONED:
        weights = start - 10 * (weights - start)
    model, metrics = (
        ArrayRecord({"weights": Array(weights)}),
        MetricRecord({"num-examples": len(y)}),
    )
    return Message(RecordDict({"arrays": model, "metrics": metrics}), reply_to=message)


class LocalGrid:
    """The part of a `Grid` that a strategy uses, without a network."""

    def get_node_ids(self) -> Iterable[int]:
        return CLIENTS

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        return [train(message) for message in messages]


def accuracy(recipe: str) -> float:
    strategy, start = Strategy(recipe, fraction_evaluate=0), {"weights": Array(np.zeros(FEATURES))}
    model = strategy.start(cast(Grid, LocalGrid()), ArrayRecord(start), ROUNDS).arrays
    x, y = samples(len(CLIENTS))
    return float(np.mean((x @ model["weights"].numpy() > 0) == y))


if __name__ == "__main__":
    # A deployment sets these as it starts the server.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    for recipe in ("mean", "median"):
        print(f"{recipe}: accuracy {accuracy(recipe):.2f}")
