"""Seeded inputs for the benchmarks, and jobs on them."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aggplan
import measure
import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from safetensors.numpy import save_file

# Loops are cut short on purpose, and say so.
warnings.simplefilter("ignore", aggplan.JobWarning)

Array = NDArray[Any]
DESCENT = measure.ROOT / "examples/gradient_descent.agg"
GROUPED_SUM = aggplan.Program("input X: stack\ninput by: per_row\noutput result = sum(X, by = by)")
WIDE, TALL = (64, 4_000_000), (1_000_000, 100)


def job(
    program: str | Path | aggplan.Program, x: object, output: str = "result", **options: object
) -> Callable[[], Any]:
    """Plans and runs, and returns one output."""
    given: dict[str, Any] = {"output": {output: None}, **options}
    return lambda: aggplan.run(program, x, **given)[output]


def normal(shape: tuple[int, ...], dtype: type[np.float32 | np.float64], seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, dtype=dtype)


def noisy_scores(x: Array | scipy.sparse.csr_array) -> Array:
    weights = normal(x.shape[1:], np.float64, 1) / 4
    scores: Array = x @ weights + normal(x.shape[:1], np.float64, 2)
    return scores


def classes(x: Array | scipy.sparse.csr_array) -> Array:
    return (noisy_scores(x) > 0).astype(np.float64)


def keys(rows: int, groups: int, *, is_skewed: bool = False) -> Array:
    """Random ids of 62 bits. Skewed ones follow Zipf's law, and the first has half of the rows."""
    random = np.random.default_rng(0)
    ids = random.integers(0, 1 << 62, groups)
    if not is_skewed:
        return ids[random.integers(0, groups, rows)]
    ranks = (groups ** random.random(rows)).astype(np.int64) - 1
    return ids[np.where(random.random(rows) < 0.5, 0, ranks)]


def sparse(shape: tuple[int, int], density: float) -> scipy.sparse.csr_array:
    return scipy.sparse.random_array(shape, density=density, format="csr", rng=0)


def saved(path: Path, values: Array) -> Path:
    np.save(path, values)
    return path


def checkpoints(folder: Path, x: Array, tensors: int) -> list[Path]:
    """A safetensors file for each row."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"client{index:04}.safetensors" for index in range(len(x))]
    for path, row in zip(paths, x, strict=True):
        parts = np.array_split(row, tensors)
        save_file({f"layer{index:05}": part for index, part in enumerate(parts)}, path)
    return paths
