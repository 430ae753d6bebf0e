"""Makes the Nth system call of a save fail, or kills the process there, for every N."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import aggplan
import numpy as np
import pytest
from aggplan._resume import ResumeDir
from aggplan._server import Server

READS = ["read", "pread64", "newfstatat", "statx", "getdents64", "flock"]
# Only before one of these does a kill leave something new.
CHANGES = ["openat", "write", "pwrite64", "fsync", "mkdir", "rename", "renameat", "renameat2"]
# A look at this path shows in a trace where the step starts and ends.
MARK = "mark of a step"
REFUSED = 3
# With these, no step reads the limits of the machine.
OPTIONS = {"memory": "64MiB", "threads": 1}


def serve_a_round(folder):
    server = Server("fedavgm", inputs=None, params=None, options=OPTIONS, weighted=False)
    resume_dir = ResumeDir(folder, server)
    model = {"w": np.zeros(1)}
    with resume_dir.opened(model) as progress:
        rounds = 1
        if progress:
            rounds += progress.rounds
            model = progress.model
        updates = [{"w": model["w"] / 2 + shift} for shift in (1, 2)]
        model = server.advance(aggplan.run("fedavgm", updates, **server.arguments(model)))
        resume_dir.commit(rounds, model)
    return rounds, model["w"].item()


def add_a_row(folder, recipe):
    folder.mkdir(exist_ok=True)
    saved = folder / "round"
    with aggplan.Arrivals(recipe, like=np.zeros(3), **OPTIONS) as arrivals:
        clients = arrivals.merge(saved) if saved.name in os.listdir(folder) else []
        arrivals.add(np.full(3, len(clients) ** 2, float), f"client{len(clients)}")
        arrivals.save(saved)
        return len(clients) + 1, arrivals.finish()["result"].sum()


STEPS = {
    "server": serve_a_round,
    "folded round": lambda folder: add_a_row(folder, "mean"),
    "kept round": lambda folder: add_a_row(folder, "median"),
}


def traced(name, *options):
    """The status of a process that makes the second step."""
    for folder in ("warm", "folder"):
        shutil.rmtree(folder, ignore_errors=True)
    STEPS[name](Path("folder"))
    command = ["strace", "-o", "trace", *options, sys.executable, "-B", __file__, name]
    return subprocess.run(command, timeout=120).returncode


def faults(name):
    assert traced(name) == 0
    before, during, _ = Path("trace").read_text().split(MARK)
    for call in READS + CHANGES:
        first = before.count(f"\n{call}(") + 1
        for nth in range(first, first + during.count(f"\n{call}(")):
            yield call, f"error=EIO:when={nth}"
            if call in CHANGES:
                yield call, f"signal=KILL:when={nth}"


@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_saved_whole_or_not_at_all(name):
    _, second, third = [STEPS[name](Path("unbroken")) for _ in range(3)]
    count = 0
    for call, fault in faults(name):
        status = traced(name, "-e", f"trace={call}", "-e", f"inject={call}:{fault}")
        assert status in (0, REFUSED, -signal.SIGKILL), (call, fault)
        assert status != 0 or "INJECTED" in Path("trace").read_text(), (call, fault)
        allowed = [third] if status == 0 else [second, third]
        assert STEPS[name](Path("folder")) in allowed, (call, fault)
        assert len(os.listdir("folder")) == 1, (call, fault)
        count += 1
    print(f"{count} faults")
    assert count > 10


if __name__ == "__main__":
    step = STEPS[sys.argv[1]]
    # Everything is imported by the end of these, so no fault hits an import.
    step(Path("warm"))
    step(Path("warm"))
    os.access(MARK, os.F_OK)
    try:
        step(Path("folder"))
    except (aggplan.Error, OSError):
        sys.exit(REFUSED)
    os.access(MARK, os.F_OK)
