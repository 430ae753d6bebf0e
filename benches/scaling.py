"""Looks for cliffs: against a plain read, at odd sizes, on two threads, and at ten times the size.

Each ratio is of the least of five interleaved runs.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import aggplan
import data
import measure
import ml_dtypes
import numpy as np
from data import WIDE, Array, job, normal
from measure import THREADS

Work = Callable[[], object]
# What is compared, its ratio, and the target.
Row = tuple[str, float, str]


def ratio(work: Work, yardstick: Work) -> float:
    own, other = measure.least_seconds([work, yardstick], 5)
    return own / other


def plain_read(_: Path) -> Iterator[Row]:
    x = normal(WIDE, np.float32)

    def read() -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(np.max, np.array_split(x.reshape(-1).view(np.int32), THREADS)))

    for recipe, target in (("mean", 1.1), ("median", 2.5)):
        found = ratio(job(recipe, list(x)), read)
        yield f"`{recipe}` of 64 x 4M f32 over a plain read", found, f"at most {target}"


def odd_sizes(_: Path) -> Iterator[Row]:
    def rows(count: int) -> list[Array]:
        return list(normal((count, 128_000_000 // count), np.float32))

    usual = rows(64)
    stacks: dict[str, Callable[[], Any]] = {
        **{f"{count:,} rows": partial(rows, count) for count in (63, 65, 1000)},
        "bf16": lambda: [row.astype(ml_dtypes.bfloat16) for row in usual],
        "2,000 tensors": lambda: [np.split(row, 2000) for row in usual],
    }
    for name, make in stacks.items():
        stack = make()
        for recipe in ("mean", "median"):
            target = 5 if (recipe, name) == ("median", "1,000 rows") else 2.5
            plans = [aggplan.optimize(recipe, it) for it in (stack, usual)]
            found = ratio(plans[0].run, plans[1].run)
            yield (
                f"`{recipe}` of {name} over 64 rows of f32, planned already",
                found,
                f"at most {target}",
            )


def threads(_: Path) -> Iterator[Row]:
    wide, tall = normal((64, 2_000_000), np.float32), normal((500_000, 100), np.float64)
    start = {"start": tall[:16]}
    jobs = {
        "`median` of 1,000 rows": partial(job, "median", wide.reshape(1000, -1)),
        "`krum`": partial(job, "krum", wide, params={"faulty": 10}),
        "`kmeans`": partial(
            job, "kmeans", tall, "centers", inputs=start, params={"k": 16, "steps": 5}
        ),
    }
    for name, make in jobs.items():
        yield (
            f"{name}, one thread over two",
            ratio(make(threads=1), make(threads=2)),
            "at least 1.7",
        )


def ten_times(folder: Path) -> Iterator[Row]:
    def of_array(recipe: str, shape: tuple[int, int], **params: int) -> Work:
        path = data.saved(folder / f"{shape}.npy", normal(shape, np.float32))
        return job(recipe, path, params=params, memory="64MiB")

    def of_files(recipe: str, files: int, tensors: int) -> Work:
        x = normal((files, 1000 * tensors), np.float32)
        paths = data.checkpoints(folder / f"{files}x{tensors}", x, tensors)
        return job(recipe, paths, memory="64MiB")

    def of_groups(groups: int) -> Work:
        x, keys = normal((5_000_000,), np.float64), data.keys(5_000_000, groups)
        return job(data.GROUPED_SUM, x, inputs={"by": keys}, memory="64MiB")

    cases: list[tuple[str, Callable[[int], Work], int]] = [
        ("`mean`, 200k rows", lambda n: of_array("mean", (200_000 * n, 100)), 15),
        ("`median`, 64 rows", lambda n: of_array("median", (64 * n, 300_000)), 15),
        ("`median`, 1,000 rows", lambda n: of_array("median", (1000 * n, 10_000)), 15),
        ("`median`, 200k rows", lambda n: of_array("median", (200_000 * n, 50)), 15),
        ("`median`, 300k columns", lambda n: of_array("median", (64, 300_000 * n)), 15),
        ("`mean`, 100 files", lambda n: of_files("mean", 100 * n, 50), 15),
        ("`median`, 100 files", lambda n: of_files("median", 100 * n, 50), 15),
        ("`mean`, 300 tensors", lambda n: of_files("mean", 16, 300 * n), 15),
        ("`sum`, 10k groups", lambda n: of_groups(10_000 * n), 15),
        ("`sum`, 200k groups", lambda n: of_groups(200_000 * n), 15),
        ("`krum`, 64 rows", lambda n: of_array("krum", (64 * n, 50_000), faulty=10), 150),
    ]
    for name, make, target in cases:
        large, small = make(10), make(1)
        os.sync()
        yield f"{name}: ten times as many, in 64 MiB", ratio(large, small), f"at most {target}"


PARTS = {part.__name__: part for part in (plain_read, odd_sizes, threads, ten_times)}


def run(names: Sequence[str] = ()) -> None:
    print("| Time of | Ratio | Target |\n|---|---|---|")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as folder:
            for what, found, target in PARTS[name](Path(folder)):
                print(f"| {what} | {found:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    run(parser.parse_args().parts)
