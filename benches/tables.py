"""Runs statistics, grouped sums and a sparse descent beside their peers, and prints the ratios.

aggplan always starts as a process and reads files. A peer's time is that of its query alone.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb
import measure
import numpy as np
import polars as pl
import scipy.sparse
import table_peers
from iterative import DESCENT, TALL, Array, descend, noisy_scores, normal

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


def beside(case: str, words: Sequence[str | Path], peer: str, query: Callable[[], Array]) -> Array:
    """Interleaves aggplan with a peer that has its data in memory. Returns the peer's result."""
    os.sync()
    ours, seconds = [], float("inf")
    for _ in range(REPEATS):
        ours.append(measure.aggplan(words))
        start = time.perf_counter()
        result = query()
        seconds = min(seconds, time.perf_counter() - start)
    show(case, ours, {peer: (seconds, "data in memory")})
    return result


def saved(path: Path, values: Array) -> Path:
    np.save(path, values)
    return path


def outputs(folder: Path) -> list[str]:
    return [word for name in STATISTICS for word in ("-o", f"{name}={folder / name}.npy")]


def stats(folder: Path) -> None:
    x = normal(TALL, np.float64)
    frame, every = pl.DataFrame(x), pl.all()
    parts = (every.mean(), every.var(), every.min(), every.max())
    results = [part.name.suffix(f"_{index}") for index, part in enumerate(parts)]
    words: list[str | Path] = ["stats", saved(folder / "x.npy", x), *outputs(folder)]
    expected = beside("stats, tall", words, "Polars", lambda: frame.select(results).to_numpy())
    np.testing.assert_allclose(np.load(folder / "variance.npy"), expected[0, 100:200])


def grouped_sums(folder: Path) -> None:
    program = folder / "sums.agg"
    program.write_text("input X: stack\ninput by: per_row\noutput result = sum(X, by = by)")
    values = normal((20_000_000,), np.float64)
    for groups in (1000, 1_000_000):
        keys = np.random.default_rng(0).integers(0, groups, len(values))
        connection = duckdb.connect()
        connection.register("frame", pl.DataFrame({"k": keys, "v": values}))
        connection.execute("SET enable_progress_bar = false; CREATE TABLE t AS FROM frame")
        words: list[str | Path] = [program, saved(folder / "x.npy", values)]
        words += ["-i", f"by={saved(folder / 'by.npy', keys)}", "-o", folder / "ours.npy"]

        def query(connection: duckdb.DuckDBPyConnection = connection) -> Array:
            sums = connection.execute("SELECT k, sum(v) AS s FROM t GROUP BY k").fetchnumpy()
            return np.asarray(sums["s"])

        expected = beside(f"sum by {groups:,} keys", words, "DuckDB", query)
        found = np.load(folder / "ours.npy")
        np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-9)


def sparse_descent(folder: Path) -> None:
    x = scipy.sparse.random_array((1_000_000, 20_000), density=0.0015, format="csr", rng=0)
    y = (noisy_scores(x) > 0).astype(np.float64)
    scipy.sparse.save_npz(folder / "x.npz", x, compressed=False)
    words: list[str | Path] = [DESCENT, folder / "x.npz", "-i", f"y={saved(folder / 'y.npy', y)}"]
    words += ["-p", "steps=20", "-o", folder / "ours.npy"]
    expected = beside("sparse descent", words, "SciPy", lambda: descend(x, y, 20))
    np.testing.assert_allclose(np.load(folder / "ours.npy"), expected, atol=1e-12)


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


CASES = {case.__name__: case for case in (stats, grouped_sums, sparse_descent, files)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as folder:
            CASES[name](Path(folder))


if __name__ == "__main__":
    main()
