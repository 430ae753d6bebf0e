"""Runs the statistics of a CSV and a Parquet file beside their peers, and prints the ratios.

aggplan starts as a process. A peer's time is that of its query alone.
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import measure
import numpy as np
import polars as pl
import table_peers
from data import normal

REPEATS = 3
STATISTICS = ("mean", "count", "variance", "min", "max")


def show(
    case: str, ours: Sequence[measure.Measurement], peers: dict[str, tuple[float, str]]
) -> None:
    best, peak = min(run.seconds for run in ours), max(run.peak_mib for run in ours)
    print(f"{case:28} {'aggplan':8} {best:6.3f} s  peak resident memory {peak:.0f} MiB")
    for peer, (seconds, remark) in peers.items():
        ratio = f"{seconds / best:.2f} times as long"
        print(f"{'':28} {peer:8} {seconds:6.3f} s  {ratio}, {remark}", flush=True)


def outputs(folder: Path) -> list[str]:
    return [word for name in STATISTICS for word in ("-o", f"{name}={folder / name}.npy")]


def files(folder: Path) -> None:
    """A CSV of 1 GB, and the same rows as Parquet: a key of 1,000 values, and ten numbers."""
    rows = 9_600_000
    frame = pl.DataFrame(normal((rows, 10), np.float64).round(7), [f"x{at}" for at in range(10)])
    keys = pl.Series("k", np.random.default_rng(0).integers(0, 1000, rows))
    frame = frame.with_columns(("k" + keys.cast(pl.String)).alias("k"))
    frame.write_csv(folder / "in.csv")
    frame.write_parquet(folder / "in.parquet", compression="snappy")
    del frame
    os.sync()
    for path in (folder / "in.csv", folder / "in.parquet"):
        for key in ([], ["k"]):
            words: list[str | Path] = ["stats", path, "--memory", "64MiB", *outputs(folder)]
            words += ["-i", "by=@k"] if key else ["--exclude-columns", "k"]
            ours, peers = [], dict.fromkeys(table_peers.PEERS, (float("inf"), ""))
            for _ in range(REPEATS):
                ours.append(measure.aggplan(words))
                found = np.sort(np.atleast_2d(np.load(folder / "mean.npy")), axis=0)
                for peer in peers:
                    command = [
                        sys.executable,
                        table_peers.__file__,
                        peer,
                        path,
                        folder / "peer",
                        *key,
                    ]
                    peak = measure.process([str(word) for word in command]).peak_mib
                    result = np.load(folder / "peer.npz")
                    np.testing.assert_allclose(found, np.sort(result["means"], axis=0), atol=1e-12)
                    peers[peer] = min(peers[peer], (float(result["seconds"]), f"{peak:.0f} MiB"))
            size = f"{path.stat().st_size / 1e9:.2f} GB"
            show(f"{path.suffix[1:]}, {size}{', by key' if key else ''}", ours, peers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as temporary:
        files(Path(temporary))
