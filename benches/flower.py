"""The Python package beside Flower's own functions, on lists of layers in memory.

benches/run flower
"""

import os
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import aggplan
import numpy as np
from flwr.server.strategy import aggregate

CLIENTS, FAULTY, RUNS, MIB = 64, 10, 3, 1 << 20
# About 4M values, in layers of the sizes that a small network has.
SHAPES = [shape for width in (64, 256, 512, 1024, 1600) for shape in ((width, width), (width,))]


def status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def added_mib(work: Callable[[], object]) -> float:
    # Linux then forgets the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mib("VmRSS")
    work()
    return status_mib("VmHWM") - before


def main() -> None:
    random = np.random.default_rng(0)
    updates = [[random.standard_normal(it, np.float32) for it in SHAPES] for _ in range(CLIENTS)]
    weights = list(range(100, 100 + CLIENTS))
    results, run = list(zip(updates, weights, strict=True)), partial(aggplan.run, memory="64MiB")
    print(f"The result is {sum(it.nbytes for it in updates[0]) / MIB:.0f} MiB.")
    cases = {
        "mean": (
            partial(run, "mean", updates, inputs={"weights": weights}),
            partial(aggregate.aggregate, results),
        ),
        "median": (partial(run, "median", updates), partial(aggregate.aggregate_median, results)),
        "krum": (
            partial(run, "krum", updates, params={"faulty": FAULTY}),
            partial(aggregate.aggregate_krum, results, FAULTY, 0),
        ),
    }
    # First, or memory that Flower has freed would hide what aggplan takes.
    memory = {name: added_mib(ours) for name, (ours, _) in cases.items()}
    for name, (ours, theirs) in cases.items():
        for found, expected in zip(ours()["result"], theirs(), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)
        runs = [[timeit.timeit(it, number=1) for it in (ours, theirs)] for _ in range(RUNS)]
        seconds, their_seconds = np.min(runs, axis=0)
        print(
            f"{name}: {seconds:.3f} s and {memory[name]:.0f} MiB more; Flower takes"
            f" {their_seconds / seconds:.1f} times as long and {added_mib(theirs):.0f} MiB more"
        )
    tiny = partial(aggplan.run, "mean", [np.ones(10, np.float32)] * 4)
    print(f"mean of 4 x 10: {1e3 * np.median(timeit.repeat(tiny, number=1, repeat=1000)):.2f} ms")


if __name__ == "__main__":
    main()
