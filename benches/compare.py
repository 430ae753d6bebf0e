"""Runs NumPy beside aggplan on the same files, checks that they agree, and prints the ratios."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import measure
import numpy as np
import peers
from safetensors.numpy import load_file, save_file

TENSORS = 16
PEERS: dict[str, dict[str, peers.Peer]] = {
    "mean": {
        "NumPy and safetensors, by tensor": peers.mean_by_tensor,
        "NumPy, raw reads on all threads": peers.by_tiles(peers.mean_of_tile, 65552),
    },
    "median": {
        "NumPy and safetensors, sorted tiles": peers.median_by_slices,
        "NumPy, raw reads on all threads": peers.by_tiles(
            peers.median_of_tile, peers.SORTED_COLUMNS
        ),
    },
}


def write_inputs(folder: Path, files: int, values: int) -> list[Path]:
    random = np.random.default_rng(0)
    paths = [folder / f"client{index:04}.safetensors" for index in range(files)]
    for path in paths:
        tensors = random.standard_normal((TENSORS, values // TENSORS), dtype=np.float32)
        save_file({f"layer{index:02}": tensor for index, tensor in enumerate(tensors)}, path)
    os.sync()
    return paths


def compare(recipe: str, paths: list[Path], options: argparse.Namespace) -> None:
    ours, theirs = (paths[0].with_name(f"{name}.safetensors") for name in ("ours", "theirs"))
    arguments: list[str | Path] = [recipe, *paths, "-o", ours, "--memory", options.memory]
    runs = []
    times: dict[str, list[float]] = {name: [] for name in PEERS[recipe]}
    for _ in range(options.repeats):
        ours.unlink(missing_ok=True)
        runs.append(measure.aggplan([*arguments, "--threads", str(options.threads)]))
        for name, peer in PEERS[recipe].items():
            start = time.perf_counter()
            peer(paths, theirs, options.threads)
            times[name].append(time.perf_counter() - start)
            expected = load_file(theirs)
            for tensor, values in load_file(ours).items():
                np.testing.assert_allclose(values, expected[tensor], rtol=1e-6, atol=1e-7)
            # The peers do not sync, and aggplan must not be timed writing out their file.
            theirs.unlink()
    best, peak = min(run.seconds for run in runs), max(run.peak_mib for run in runs)
    print(f"{recipe:7} {'aggplan':36} {best:6.3f} s  peak resident memory {peak:.0f} MiB")
    for name, seconds in times.items():
        print(f"{'':7} {name:36} {min(seconds):6.3f} s  {min(seconds) / best:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=64)
    parser.add_argument("--values", type=int, default=4_000_000, help="f32 values in each file")
    parser.add_argument("--memory", default="64MiB")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=7, help="the least time is reported")
    options = parser.parse_args()
    print(
        f"{options.files} files of {options.values:,} f32, {options.threads} threads, "
        f"--memory {options.memory}, NumPy {np.__version__}"
    )
    with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as folder:
        paths = write_inputs(Path(folder), options.files, options.values)
        for recipe in PEERS:
            compare(recipe, paths, options)


if __name__ == "__main__":
    main()
