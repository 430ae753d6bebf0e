"""Runs the iterative recipes beside their peers, checks that they agree, and prints the ratios.

aggplan starts as a process and reads files. The peers get arrays that are in memory already, and
the time to load those files is shown beside theirs.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import measure
import numpy as np
import scipy.sparse
import scipy.special
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression

Array = NDArray[Any]
DESCENT = str(Path(__file__).resolve().parent.parent / "examples/gradient_descent.agg")
WIDE, TALL, MOSTLY_ZERO = (64, 4_000_000), (1_000_000, 100), (100_000, 2000)


@dataclass(frozen=True)
class Case:
    program: str
    inputs: dict[str, Array]
    parameters: Sequence[str]
    peers: dict[str, Callable[[], Array]]
    tolerance: float = 1e-6


def normal(shape: tuple[int, ...], dtype: type[np.float32 | np.float64], seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, dtype=dtype)


def noisy_scores(x: Array) -> Array:
    weights = normal(x.shape[1:], np.float64, 1) / 4
    scores: Array = x @ weights + normal(x.shape[:1], np.float64, 2)
    return scores


def krum() -> Case:
    x, faulty = normal(WIDE, np.float32), 10
    x *= np.linspace(2, 1, len(x), dtype=np.float32)[:, None]

    def by_blas() -> Array:
        gram = x @ x.T
        distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        scores = np.sort(distances, axis=1)[:, : len(x) - faulty - 1].sum(axis=1)
        return np.array(x[scores.argmin()])

    return Case("krum", {"X": x}, [f"faulty={faulty}"], {"f32 BLAS": by_blas})


def geometric_median() -> Case:
    x, steps = normal(WIDE, np.float32), 10
    on_device = jnp.asarray(x)

    @jax.jit
    def weiszfeld(rows: jax.Array) -> jax.Array:
        def step(_: int, z: jax.Array) -> jax.Array:
            pull = 1 / jnp.maximum(jnp.sqrt(((rows - z) ** 2).sum(axis=1)), 1e-6)
            return jnp.dot(pull, rows) / pull.sum()

        return jnp.asarray(jax.lax.fori_loop(0, steps, step, rows.mean(axis=0)))

    peers = {"JAX, compiled": lambda: np.asarray(weiszfeld(on_device))}
    return Case("geometric_median", {"X": x}, [f"steps={steps}", "tolerance=0"], {**peers}, 1e-4)


def descend(x: Array | scipy.sparse.csr_array, y: Array, steps: int) -> Array:
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        w -= 0.5 * ((scipy.special.expit(x @ w) - y) @ x) / len(y)
    return w


def gradient_descent() -> Case:
    x = normal(TALL, np.float64)
    y = (noisy_scores(x) > 0).astype(np.float64)
    return Case(DESCENT, {"X": x, "y": y}, ["steps=20"], {"NumPy": lambda: descend(x, y, 20)})


def sparse_descent() -> Case:
    x = scipy.sparse.random_array(MOSTLY_ZERO, density=0.015, rng=0, dtype=np.float32).toarray()
    y = (noisy_scores(x) > 0).astype(np.float64)
    rows = scipy.sparse.csr_array(x, dtype=np.float64)
    peers = {"SciPy, sparse already": lambda: descend(rows, y, 200)}
    return Case(DESCENT, {"X": x, "y": y}, ["steps=200"], {**peers})


def kmeans() -> Case:
    x = normal(TALL, np.float64)
    model = KMeans(16, init=x[:16], n_init=1, max_iter=20, tol=0)
    peers = {"scikit-learn": lambda: np.array(model.fit(x).cluster_centers_)}
    return Case("kmeans", {"X": x, "start": x[:16]}, ["k=16", "steps=20"], {**peers})


def logistic_regression() -> Case:
    x = normal(TALL, np.float64)
    y = (noisy_scores(x) > 0).astype(np.float64)

    def fit(solver: str) -> Callable[[], Array]:
        return lambda: np.array(LogisticRegression(solver=solver, tol=1e-8).fit(x, y).coef_[0])

    peers = {f"scikit-learn, {solver}": fit(solver) for solver in ("lbfgs", "newton-cg")}
    return Case("logistic_regression", {"X": x, "y": y}, [], peers, 1e-5)


def linear_regression() -> Case:
    x = normal(TALL, np.float64)
    y = noisy_scores(x)
    peers = {"scikit-learn": lambda: np.array(LinearRegression().fit(x, y).coef_)}
    return Case("linear_regression", {"X": x, "y": y}, [], {**peers})


CASES = {
    case.__name__: case
    for case in (
        krum,
        geometric_median,
        gradient_descent,
        sparse_descent,
        kmeans,
        logistic_regression,
        linear_regression,
    )
}


def compare(name: str, case: Case, folder: Path, repeats: int) -> None:
    arguments: list[str | Path] = [case.program, "-o", folder / "ours.npy"]
    for key, values in case.inputs.items():
        np.save(folder / f"{key}.npy", values)
        arguments += ["-i", f"{key}={folder / key}.npy"]
    arguments += [word for parameter in case.parameters for word in ("-p", parameter)]
    os.sync()
    runs, times = [], dict.fromkeys(case.peers, float("inf"))
    loading = float("inf")
    for _ in range(repeats):
        runs.append(measure.aggplan(arguments))
        start = time.perf_counter()
        np.load(folder / "X.npy")
        loading = min(loading, time.perf_counter() - start)
        for peer, run in case.peers.items():
            start = time.perf_counter()
            expected = run()
            times[peer] = min(times[peer], time.perf_counter() - start)
            np.testing.assert_allclose(np.load(folder / "ours.npy"), expected, atol=case.tolerance)
    best, peak = min(run.seconds for run in runs), max(run.peak_mib for run in runs)
    print(f"{name:20} {'aggplan':24} {best:6.3f} s  peak resident memory {peak:.0f} MiB")
    for peer, seconds in times.items():
        ratios = (
            f"{seconds / best:.2f} times as long, {(seconds + loading) / best:.2f} with loading"
        )
        print(f"{'':20} {peer:24} {seconds:6.3f} s  {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="the least time is reported")
    options = parser.parse_args()
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as folder:
            compare(name, CASES[name](), Path(folder), options.repeats)


if __name__ == "__main__":
    main()
