"""Living in somebody else's process: memory, threads, signals and forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aggplan
import numpy as np
import pytest

ENDLESS = aggplan.Program(
    "input X: stack\nz = mean(X)\nrepeat 1e12 { z = mean(sigmoid(X + z)) }\noutput result = z"
)


@pytest.mark.parametrize("order", "CF")
def test_contiguous_arrays_are_borrowed(order):
    x = np.ones((8, 1 << 18), order=order)
    x.flags.writeable = False
    tracemalloc.start()
    aggplan.run("mean", x, memory="4MiB")
    aggplan.run("mean", [{"w": x}, {"w": x}], memory="4MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("given", [list, iter])
@pytest.mark.parametrize("exec_type", ["serial", "threads"])
def test_other_threads_go_on_and_ctrl_c_ends_a_run(given, exec_type):
    rows = given(np.ones((8, 100_000)))
    plan = aggplan.optimize(ENDLESS, rows, output="out.npy", constrain={"exec": exec_type})
    # The timer is Python code, so it needs the GIL.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        plan.run()
    assert not list(Path().iterdir())


def total(rows):
    return aggplan.run("sum", np.ones((rows, 100_000)), constrain={"exec": "threads"})["result"][0]


def test_calls_from_many_threads():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(1, 33))) == list(range(1, 33))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_run_though_it_was_forked_during_a_run():
    plan = aggplan.optimize("sum", np.ones((8, 100_000)), constrain={"exec": "threads"})
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: [plan.run() and total(8) for _ in range(100)])
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: os._exit(int(total(3) + plan.run()["result"][0]))
            )
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 11
        assert busy.result() == [8] * 100


GROWTH = """
import contextlib, os, resource, numpy as np, aggplan
def serve(times):
    for _ in range(times):
        rows = [{"w": np.ones(50_000)} for _ in range(4)]
        aggplan.run("median", rows, constrain={"exec": "threads"})
        aggplan.run("mean", iter(rows))
        with contextlib.suppress(aggplan.Error):
            aggplan.run("mean", [*rows, {"w": np.full(50_000, np.nan)}])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, len(os.listdir("/dev/fd")))
serve(50), serve(300)
"""


def test_a_server_does_not_grow():
    printed = subprocess.check_output([sys.executable, "-c", GROWTH])
    memory, files, later_memory, later_files = map(int, printed.split())
    # One array left over from each round would be 120 MB.
    assert later_memory < 1.2 * memory and later_files == files
