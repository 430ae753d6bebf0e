"""See `deployments` beside this file."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/federated"
sys.path.insert(0, str(EXAMPLE))
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

import digits  # noqa: E402


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.02)


def saved(folder):
    """The rounds and the model that a server has committed."""
    path = folder / "rounds/server.npz"
    if not path.exists():
        return 0, None
    with np.load(path) as arrays:
        fields = dict(json.loads(arrays["header"].tobytes())["saved"]["dict"])
        return fields["rounds"], {name: arrays[it["array"]] for name, it in fields["model"]["dict"]}


def marked(mark, word=""):
    """The processes that were started with this mark, and have the word in their command."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = f"DEPLOYMENT={mark}\0".encode() in (process / "environ").read_bytes()
            if is_ours and word.encode() in (process / "cmdline").read_bytes():
                yield int(process.name)


def kill(mark, word=""):
    while processes := list(marked(mark, word)):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.05)


class Deployment:
    def __init__(self, root):
        self.root = root
        self.log = (root / "log").open("w")

    def spawn(self, *words, home="home"):
        env = {**os.environ, "DEPLOYMENT": str(self.root), "FLWR_HOME": str(self.root / home)}
        words = list(map(str, words))
        return subprocess.Popen(words, env=env, stdout=self.log, stderr=self.log, cwd=self.root)


class Flower(Deployment):
    """A SuperLink and two SuperNodes stay up. What is killed is the process of the ServerApp."""

    def __init__(self, root):
        super().__init__(root)
        port = free_port()
        (root / "home").mkdir()
        (root / "home/config.toml").write_text(
            f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "127.0.0.1:{port}"\n'
            "insecure = true\n"
        )
        offline = "--disable-runtime-dependency-installation"
        self.spawn("flower-superlink", "--insecure", "--port", port, offline, home="link")
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        for number in range(2):
            link = ["--superlink", f"127.0.0.1:{port}", "--port", free_port()]
            config = ["--node-config", f"partition-id={number}"]
            self.spawn("flower-supernode", "--insecure", *link, *config, home=f"node{number}")

    def start(self, folder, rounds, app=EXAMPLE, more=""):
        config = f"rounds={rounds} folder='{folder}' {more}"
        assert self.spawn("flwr", "run", app, "here", "--run-config", config).wait() == 0

    def has_server(self):
        return any(marked(self.root, "flwr-serverapp"))

    def kill_server(self):
        kill(self.root, "flwr-serverapp")


class NVFlare(Deployment):
    """The whole simulator is killed."""

    def start(self, folder, rounds):
        self.spawn(sys.executable, EXAMPLE / "nvflare_job.py", folder, rounds)

    def has_server(self):
        return any(marked(self.root))

    def kill_server(self):
        kill(self.root)


def check(deployment, kills):
    rounds = kills + 4
    unbroken = deployment.root / "unbroken"
    deployment.start(unbroken, rounds)
    wait_for(lambda: saved(unbroken)[0] == 1)
    began = time.monotonic()
    wait_for(lambda: saved(unbroken)[0] == rounds, 60 * rounds)
    round_seconds = (time.monotonic() - began) / (rounds - 1)
    wait_for(lambda: not deployment.has_server())

    broken = deployment.root / "broken"
    chance = random.Random(0)
    moments = []
    for _ in range(kills):
        # Half of the kills come while the first round is under way, and half in the one after it.
        before = saved(broken)[0]
        deployment.start(broken, rounds)
        if chance.random() < 0.5:
            wait_for(lambda before=before: saved(broken)[0] > before)
            time.sleep(chance.uniform(0, round_seconds))
        else:
            wait_for(deployment.has_server)
            time.sleep(chance.uniform(0, 3 + round_seconds))
        deployment.kill_server()
        moments.append(saved(broken)[0])
    deployment.start(broken, rounds)
    wait_for(lambda: saved(broken)[0] == rounds, 60 * rounds)

    model = saved(broken)[1]
    np.testing.assert_equal(model, saved(unbroken)[1])
    print(f"Killed after the rounds {moments}. The model has the bits of the unbroken run.")
    print(f"Its accuracy after {rounds} rounds is {digits.accuracy(model):.3f}.")


if __name__ == "__main__":
    root = Path(tempfile.mkdtemp(prefix="deployment-"))
    print(f"The log is {root}/log.", flush=True)
    try:
        framework = {"flower": Flower, "nvflare": NVFlare}[sys.argv[1]]
        check(framework(root), int(sys.argv[2]) if sys.argv[2:] else 20)
    finally:
        kill(root)
