"""What privacy costs, and how a Flower server's memory goes with its number of clients.

benches/run flower_rounds
"""

import logging
import os
import subprocess
import sys
import timeit
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import cast

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import aggplan
import numpy as np
from aggplan.flower import Strategy
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

BUDGET_MIB = 256
# An update of 50 MB, in layers of the sizes that a small network has.
SHAPES = [
    shape for width in (64, 256, 512, 1024, 1600, 2920) for shape in ((width, width), (width,))
]


def model(value: float) -> ArrayRecord:
    layers = (Array(np.full(shape, value, np.float32)) for shape in SHAPES)
    return ArrayRecord({f"layer{at}": it for at, it in enumerate(layers)})


class LazyGrid:
    """It makes a reply as it is pulled, as a SuperLink's grid does."""

    def __init__(self, clients: int) -> None:
        self._clients = clients
        self._sent: list[Message] = []

    def get_node_ids(self) -> Iterable[int]:
        return range(self._clients)

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        return []

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self._sent = list(messages)
        return [str(at) for at in range(len(self._sent))]

    def pull_messages(self, ids: list[str]) -> list[Message]:
        [at] = map(int, ids)
        content = RecordDict({"arrays": model(at), "metrics": MetricRecord({"num-examples": 1})})
        return [Message(content, reply_to=self._sent[at])]


def print_peak_of_round(recipe: str, clients: int) -> None:
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    strategy = Strategy(recipe, options={"memory": f"{BUDGET_MIB}MiB"}, fraction_evaluate=0)
    arrays = strategy.start(cast(Grid, LazyGrid(clients)), model(0), 1).arrays
    assert (arrays["layer0"].numpy() == (clients - 1) / 2).all()
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024)


def time_privacy() -> None:
    random = np.random.default_rng(0)
    rows = [[random.standard_normal(it, np.float32) for it in SHAPES[:-2]] for _ in range(65)]
    run = partial(aggplan.run, inputs={"base": rows.pop()}, output={"result": None})
    clipped = partial(run, "clipped_mean", rows, params={"bound": 1})
    private = partial(run, "dp_fedavg", rows, params={"bound": 1, "noise": 1, "clients": 64})
    warnings.simplefilter("ignore", aggplan.JobWarning)
    runs = [[timeit.timeit(it, number=1) for it in (clipped, private)] for _ in range(7)]
    plain, noisy = np.min(runs, axis=0)
    print(f"dp_fedavg: {noisy:.3f} s, {noisy / plain:.2f} times clipped_mean")


if __name__ == "__main__" and sys.argv[1:]:
    print_peak_of_round(sys.argv[1], int(sys.argv[2]))
elif __name__ == "__main__":
    time_privacy()
    for recipe in ("mean", "median"):
        few, many = (
            int(subprocess.check_output([sys.executable, __file__, recipe, clients]))
            for clients in ("10", "100")
        )
        print(f"{recipe}: at most {few} MiB with 10 clients, and {many} MiB with 100")
