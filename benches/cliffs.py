"""Runs three hard jobs beside their peers, and every recipe at ten times its size.

A recipe is timed at its usual size, and with ten times the rows, the columns or the groups.
Its planning is timed apart, since that would hide how a small job grows.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import aggplan
import data
import measure
import numpy as np
import targets
from data import Array, job, normal
from sklearn.utils.sparsefuncs import mean_variance_axis
from targets import Case


def quantiles() -> Case:
    x = normal((200_000, 10), np.float64)
    q = np.arange(1, 100) / 100
    ours = job("quantile", x, params={"q": q})
    peer = {"NumPy": lambda: np.quantile(x, q, axis=0)}
    return Case("99 quantiles of 200,000 x 10", 1, ours, peer, 1e-14)


def bulyan_by_numpy(x: Array, faulty: int) -> Array:
    """Sorts the distances once. Each step drops the selected row from every sorted list."""
    wide = x.astype(np.float64)
    squares = np.einsum("ij,ij->i", wide, wide)
    distances = squares[:, None] + squares - 2 * wide @ wide.T
    np.fill_diagonal(distances, 0)
    order = np.argsort(distances, axis=1)
    nearest = np.take_along_axis(distances, order, axis=1)
    is_open = np.ones(len(x), bool)
    for left in range(len(x), 2 * faulty, -1):
        near = min(left - 1, max(1, left - faulty - 2))
        rows = np.flatnonzero(is_open)
        lists = nearest[rows][is_open[order[rows]]].reshape(left, left)
        is_open[rows[lists[:, : near + 1].sum(axis=1).argmin()]] = False
    selected = wide[~is_open]
    gaps = np.abs(selected - np.median(selected, axis=0))
    kept = np.argsort(gaps, axis=0)[: len(x) - 4 * faulty]
    return np.asarray(np.take_along_axis(selected, kept, axis=0).mean(axis=0))


def bulyan() -> Case:
    x = normal((500, 1000), np.float64)
    ours = job("bulyan", x, params={"faulty": 50})
    peer = {"NumPy, sorting the distances once": lambda: bulyan_by_numpy(x, 50)}
    return Case("Bulyan of 500 x 1,000", 1, ours, peer, 1e-12)


def sparse_variance() -> Case:
    rows = 200_000
    x = data.sparse((rows, 50_000), 0.001)
    peer = {"scikit-learn": lambda: mean_variance_axis(x, axis=0)[1] * rows / (rows - 1)}
    title = "Variance of 200,000 x 50,000, 10M stored"
    return Case(title, 0.5, job("stats", x, "variance"), peer, 1e-14)


CASES = {case.__name__: case for case in (quantiles, bulyan, sparse_variance)}


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int
    groups: int = 0


@dataclass(frozen=True)
class Usage:
    """A usual job of one recipe. Rows of a model are cut into tensors."""

    size: Size
    params: dict[str, float | list[float]] = field(default_factory=dict)
    # Beside the stack, and the keys of any groups.
    inputs: tuple[str, ...] = ()
    is_model: bool = True
    has_fixed_rows: bool = False
    # The links of a graph: a square of weights that are not negative.
    is_graph: bool = False


def of_table(*inputs: str, groups: int = 0, **params: float | list[float]) -> Usage:
    return Usage(Size(50_000, 10, groups), params, inputs, is_model=False)


def of_round(*inputs: str, **params: float | list[float]) -> Usage:
    return Usage(Size(20, 32_768), params, inputs)


def of_merge(*inputs: str, rows: int = 0, **params: float | list[float]) -> Usage:
    return Usage(Size(rows or 3, 131_072), params, inputs, has_fixed_rows=rows > 0)


USAGES = {
    **dict.fromkeys(("sum", "mean", "median", "stats"), of_table(groups=1000)),
    "quantile": of_table(groups=1000, q=[0.05, 0.5, 0.95]),
    "trimmed_mean": of_round(trim_fraction=0.1),
    "ema": of_round(decay=0.9),
    "clipped_mean": of_round("base", bound=1),
    "centered_clip": of_round("base", bound=1),
    "geometric_median": of_round(),
    "krum": of_round(faulty=2),
    "bulyan": of_round(faulty=2),
    **dict.fromkeys(("fedavgm", "fedadam", "fedyogi", "fedadagrad"), of_round("base", rate=0.1)),
    "fednova": of_round("base", "local_steps"),
    "qfedavg": of_round("base", "train_loss", client_rate=0.1),
    "dp_fedavg": of_round("base", bound=1, noise=1, clients=20),
    **dict.fromkeys(("task_arithmetic", "model_stock", "ram", "ramplus_tl"), of_merge("base")),
    **dict.fromkeys(
        ("ties", "dare", "dare_linear", "dare_ties", "breadcrumbs", "breadcrumbs_ties"),
        of_merge("base", density=0.5),
    ),
    **dict.fromkeys(("della", "della_linear", "sce"), of_merge("base", density=0.5)),
    **dict.fromkeys(("linear", "multislerp", "karcher"), of_merge()),
    "compare": of_merge("base"),
    "slerp": of_merge("base", rows=1, t=0.5),
    "nearswap": of_merge("base", rows=1, t=0.5),
    "arcee_fusion": of_merge("base", rows=1),
    "nuslerp": of_merge(rows=2),
    "passthrough": of_merge(rows=1),
    "histogram": of_table(bins=64, low=-3, high=3),
    "covariance": of_table(),
    "pca": of_table(k=3),
    "pagerank": Usage(Size(500, 500), is_model=False, is_graph=True),
    "mixed_median": of_round(faulty=2),
    **dict.fromkeys(("kmeans", "gaussian_mixture"), of_table(groups=8, steps=5)),
    "logistic_regression": of_table("y"),
    "linear_regression": of_table("y"),
}


def model(values: Array) -> dict[str, Array]:
    return {f"layer{at}": it.reshape(-1, 64) for at, it in enumerate(np.split(values, 8))}


def planner_of(recipe: str, usage: Usage, size: Size) -> Callable[[], aggplan.Plan]:
    x = normal((size.rows, size.columns), np.float32)
    if usage.is_graph:
        x = np.abs(x)
    inputs: dict[str, Any] = {}
    for name in usage.inputs:
        if name == "base":
            inputs[name] = model(normal((size.columns,), np.float32, 1))
        else:
            inputs[name] = data.classes(x) if name == "y" else np.arange(1.0, size.rows + 1)
    params = dict(usage.params)
    if recipe in ("kmeans", "gaussian_mixture"):
        params["k"] = size.groups
    elif size.groups:
        inputs["by"] = data.keys(size.rows, size.groups)
    stack = [model(row) for row in x] if usage.is_model else x
    return lambda: aggplan.optimize(recipe, stack, inputs=inputs, params=params)


def growth(recipe: str, repeats: int) -> None:
    usage = USAGES[recipe]
    usual = usage.size
    larger = [
        None if usage.has_fixed_rows else replace(usual, rows=10 * usual.rows),
        replace(usual, columns=10 * usual.columns),
        replace(usual, groups=10 * usual.groups) if usual.groups else None,
    ]
    if usage.is_graph:
        side = round(10**0.5 * usual.rows)
        larger = [Size(side, side), None, None]

    def seconds(size: Size) -> float:
        return measure.least_seconds([planner_of(recipe, usage, size)().run], repeats)[0]

    [planning] = measure.least_seconds([planner_of(recipe, usage, usual)], repeats)
    first = seconds(usual)
    ratios = " | ".join("" if it is None else f"{seconds(it) / first:.1f}" for it in larger)
    times = f"{1000 * planning:.1f} ms | {1000 * first:.1f} ms"
    print(f"| `{recipe}` | {times} | {ratios} |", flush=True)


def run(names: list[str], repeats: int) -> None:
    print("| Job | aggplan | A peer takes this many times as long | Target |\n|---|---|---|---|")
    for name, case in CASES.items():
        if not names or name in names:
            targets.compare(case(), repeats)
    print(
        "\n| Recipe | Planning | Usual size | Rows | Columns | Groups |\n|---|---|---|---|---|---|"
    )
    for recipe in sorted(path.stem for path in (measure.ROOT / "recipes").glob("*.agg")):
        if not names or recipe in names:
            growth(recipe, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any recipe, or any of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="the least time is reported")
    options = parser.parse_args()
    run(options.cases, options.repeats)
