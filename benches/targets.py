"""Runs aggplan beside its fastest peers, checks that they agree, and prints the ratios.

From files, aggplan starts as a process and syncs its output, and the peers do neither. Otherwise
all are called from Python on the same arrays, and aggplan's time includes planning.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aggplan
import data
import duckdb
import jax
import jax.numpy as jnp
import measure
import numpy as np
import peers
import polars as pl
import scipy.sparse
import scipy.special
from data import DESCENT, TALL, WIDE, Array, job, normal
from measure import THREADS
from safetensors.numpy import load_file
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression

# The threads of BLAS and OpenMP spin for a while after their work, and would slow whoever is next.
PAUSE = 0.15


@dataclass(frozen=True)
class Case:
    title: str
    # How many times as long the first peer is to take. Any others are context.
    target: float | None
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    tolerance: float = 1e-6
    # Turns what a run returns into the values that are compared, off the clock.
    values: Callable[[Any], Array] = np.asarray


@dataclass(frozen=True)
class Result:
    title: str
    peer: str
    ratio: float
    target: float | None


def of_files(folder: Path, recipe: str, target: float, scripts: dict[str, peers.Peer]) -> Case:
    paths = data.checkpoints(folder, normal(WIDE, np.float32), 16)
    outputs = (folder / f"out{count}.safetensors" for count in range(1 << 30))

    def by_command() -> Path:
        words = [str(measure.AGGPLAN), "run", recipe, *map(str, paths), "--memory", "64MiB"]
        subprocess.run([*words, "-o", path := next(outputs)], check=True)
        return path

    def by_script(script: peers.Peer) -> Path:
        script(paths, path := next(outputs), THREADS)
        return path

    return Case(
        f"Wide {recipe}, 64 files in 64 MiB",
        target,
        by_command,
        {name: partial(by_script, script) for name, script in scripts.items()},
        values=lambda path: np.concatenate([it for _, it in sorted(load_file(path).items())]),
    )


def mean_of_files(folder: Path) -> Case:
    tuned = peers.by_tiles(peers.mean_of_tile, 65552)
    scripts = {"NumPy and safetensors": peers.mean_by_tensor, "NumPy, raw reads": tuned}
    return of_files(folder, "mean", 2, scripts)


def median_of_files(folder: Path) -> Case:
    tuned = peers.by_tiles(peers.median_of_tile, peers.SORTED_COLUMNS)
    scripts = {"NumPy and safetensors": peers.median_by_slices, "NumPy, raw reads": tuned}
    return of_files(folder, "median", 6, scripts)


def weighted_mean(_: Path) -> Case:
    x, w = normal(WIDE, np.float32), np.arange(100, 164, dtype=np.float32)
    ours = job("mean", x, inputs={"weights": w})
    return Case("Wide weighted mean", 0.9, ours, {"BLAS": lambda: (w / w.sum()) @ x})


def clipped_mean(_: Path) -> Case:
    x = normal(WIDE, np.float32)

    def by_blas() -> Array:
        norms = np.sqrt([row @ row for row in x])
        return np.asarray(np.minimum(1, 1000 / norms) / len(x) @ x)

    ours = job("clipped_mean", x, inputs={"base": 0}, params={"bound": 1000})
    return Case("Wide clipped mean", 1, ours, {"BLAS": by_blas}, 1e-4)


def sorting(x: Array, ranks: slice) -> dict[str, Callable[[], Array]]:
    return {
        f"NumPy, sorting tiles{remark}": partial(peers.by_sorted_tiles, x, ranks, threads)
        for remark, threads in ((" on all threads", THREADS), (" on one", 1))
    }


def median(_: Path) -> Case:
    x = normal(WIDE, np.float32)
    return Case("Wide median", 8, job("median", x), sorting(x, slice(31, 33)))


def trimmed_mean(_: Path) -> Case:
    x = normal(WIDE, np.float32)
    ours = job("trimmed_mean", x, params={"trim_count": 6})
    return Case("Wide trimmed mean", 6, ours, sorting(x, slice(6, -6)))


def krum(_: Path) -> Case:
    x, faulty = normal(WIDE, np.float32), 10
    x *= np.linspace(2, 1, len(x), dtype=np.float32)[:, None]

    def by_blas() -> Array:
        gram = x @ x.T
        distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        scores = np.sort(distances, axis=1)[:, : len(x) - faulty - 1].sum(axis=1)
        return np.array(x[scores.argmin()])

    return Case("Wide Krum", 0.8, job("krum", x, params={"faulty": faulty}), {"f32 BLAS": by_blas})


def geometric_median(_: Path) -> Case:
    x, steps = normal(WIDE, np.float32), 10
    on_device = jnp.asarray(x)

    @jax.jit
    def weiszfeld(rows: jax.Array) -> jax.Array:
        def step(_: int, z: jax.Array) -> jax.Array:
            pull = 1 / jnp.maximum(jnp.sqrt(((rows - z) ** 2).sum(axis=1)), 1e-6)
            return jnp.dot(pull, rows) / pull.sum()

        return jnp.asarray(jax.lax.fori_loop(0, steps, step, rows.mean(axis=0)))

    ours = job("geometric_median", x, params={"steps": steps, "tolerance": 0})
    by_jax = {"JAX": lambda: np.asarray(weiszfeld(on_device))}
    return Case("Wide geometric median, 10 steps", 3, ours, {**by_jax}, 1e-4)


def descend(x: Array | scipy.sparse.csr_array, y: Array) -> Array:
    w = np.zeros(x.shape[1])
    for _ in range(20):
        w -= 0.5 * ((scipy.special.expit(x @ w) - y) @ x) / len(y)
    return w


def descent(_: Path) -> Case:
    x = normal(TALL, np.float64)
    y = data.classes(x)

    @jax.jit
    def compiled(x: jax.Array, y: jax.Array) -> jax.Array:
        def step(_: int, w: jax.Array) -> jax.Array:
            return w - 0.5 * ((jax.nn.sigmoid(x @ w) - y) @ x) / len(y)

        return jnp.asarray(jax.lax.fori_loop(0, 20, step, jnp.zeros(x.shape[1])))

    def by_jax() -> Array:
        with jax.enable_x64(True):
            return np.asarray(compiled(*on_device))

    with jax.enable_x64(True):
        on_device = jnp.asarray(x), jnp.asarray(y)
    ours = job(DESCENT, x, "weights", inputs={"y": y})
    return Case("Tall descent, 20 steps", 2, ours, {"NumPy": partial(descend, x, y), "JAX": by_jax})


def kmeans(_: Path) -> Case:
    x = normal(TALL, np.float64)
    model = KMeans(16, init=x[:16], n_init=1, max_iter=20, tol=0)
    ours = job("kmeans", x, "centers", inputs={"start": x[:16]}, params={"k": 16, "steps": 20})
    peer = {"scikit-learn": lambda: model.fit(x).cluster_centers_}
    return Case("Tall k-means, k = 16, 20 steps", 2, ours, peer)


def stats(_: Path) -> Case:
    x = normal(TALL, np.float64)
    frame, every = pl.DataFrame(x), pl.all()
    parts = (every.mean(), every.var(), every.min(), every.max())
    query = [part.name.suffix(f"_{index}") for index, part in enumerate(parts)]
    names = dict.fromkeys(("mean", "variance", "min", "max"))
    return Case(
        "Tall mean, variance, min and max",
        2.5,
        lambda: np.concatenate(list(aggplan.run("stats", x, output=names).values())),
        {"Polars": lambda: frame.select(query).row(0)},
    )


def sparse_descent(_: Path) -> Case:
    x = data.sparse((1_000_000, 20_000), 0.0015)
    y = data.classes(x)
    ours = job(DESCENT, x, "weights", inputs={"y": y})
    return Case("Sparse descent, 30M values", 1.5, ours, {"SciPy": partial(descend, x, y)}, 1e-12)


def grouped_sum(groups: int, _: Path, *, is_skewed: bool = False) -> Case:
    values = normal((20_000_000,), np.float64)
    keys = data.keys(20_000_000, groups, is_skewed=is_skewed)
    connection = duckdb.connect()
    connection.register("frame", pl.DataFrame({"k": keys, "v": values}))
    connection.execute("SET enable_progress_bar = false; CREATE TABLE t AS FROM frame")
    query = "SELECT k, sum(v) AS s FROM t GROUP BY k"
    return Case(
        f"Sum of 20M rows by {groups:,} {'skewed' if is_skewed else 'scattered'} ids",
        1.2,
        job(data.GROUPED_SUM, values, inputs={"by": keys}),
        {"DuckDB": lambda: connection.execute(query).fetchnumpy()["s"]},
        values=np.sort,
    )


def logistic_regression(_: Path) -> Case:
    x = normal(TALL, np.float64)
    y = data.classes(x)

    def fit(solver: str) -> Array:
        return np.array(LogisticRegression(solver=solver, tol=1e-8).fit(x, y).coef_[0])

    solvers = {f"scikit-learn, {it}": partial(fit, it) for it in ("lbfgs", "newton-cg")}
    ours = job("logistic_regression", x, "coefficients", inputs={"y": y})
    return Case("Tall logistic regression", None, ours, {**solvers}, 1e-5)


def linear_regression(_: Path) -> Case:
    x = normal(TALL, np.float64)
    y = data.noisy_scores(x)
    ours = job("linear_regression", x, "coefficients", inputs={"y": y})
    peer = {"scikit-learn": lambda: LinearRegression().fit(x, y).coef_}
    return Case("Tall linear regression", None, ours, peer)


CASES: dict[str, Callable[[Path], Case]] = {
    **{
        case.__name__: case
        for case in (
            *(mean_of_files, median_of_files, weighted_mean, clipped_mean, median, trimmed_mean),
            *(krum, geometric_median, descent, kmeans, stats, sparse_descent),
        )
    },
    "few_keys": partial(grouped_sum, 1000),
    "some_keys": partial(grouped_sum, 100_000),
    "many_keys": partial(grouped_sum, 1_000_000),
    "skewed_keys": partial(grouped_sum, 1_000_000, is_skewed=True),
    "logistic_regression": logistic_regression,
    "linear_regression": linear_regression,
}


def compare(case: Case, repeats: int) -> Result:
    # This also warms each of them up.
    found = case.values(case.ours())
    for peer in case.peers.values():
        np.testing.assert_allclose(found, case.values(peer()), atol=case.tolerance)
    os.sync()
    own, *theirs = measure.least_seconds([case.ours, *case.peers.values()], repeats, PAUSE)
    ratios = "; ".join(
        f"{name} {it / own:.2f}" for name, it in zip(case.peers, theirs, strict=True)
    )
    print(f"| {case.title} | {own:.3f} s | {ratios} | {case.target or ''} |", flush=True)
    return Result(case.title, next(iter(case.peers)), theirs[0] / own, case.target)


def run(names: Sequence[str] = (), repeats: int = 5) -> list[Result]:
    print("| Job | aggplan | A peer takes this many times as long | Target |\n|---|---|---|---|")
    results = []
    for name in names or CASES:
        with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as folder:
            results.append(compare(CASES[name](Path(folder)), repeats))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=5, help="the least time is reported")
    options = parser.parse_args()
    run(options.cases, options.repeats)
