"""Times functions and commands, and takes a command's peak resident memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
AGGPLAN = Path(os.environ.get("AGGPLAN", ROOT / "target/release/aggplan"))
MIB = 1 << 20
THREADS = len(os.sched_getaffinity(0))

# A child starts with its parent's peak memory, so a fresh, small Python starts the command.
STARTER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mib: float


def aggplan(arguments: Sequence[str | Path]) -> Measurement:
    """Runs `aggplan run`. The time includes starting the process and syncing the output."""
    return process([AGGPLAN, "run", *arguments])


def process(words: Sequence[str | Path]) -> Measurement:
    command: list[str | Path] = [sys.executable, "-S", "-c", STARTER, *words]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds, peak = printed.split()[-2:]
    unit = 1 if sys.platform == "darwin" else 1024
    return Measurement(float(seconds), int(peak) * unit / MIB)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def least_seconds(
    works: Sequence[Callable[[], object]], repeats: int, pause: float = 0
) -> list[float]:
    """The least time of each, in interleaved runs with a pause before each."""
    least = [float("inf")] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            time.sleep(pause)
            least[index] = min(least[index], seconds(work))
    return least
