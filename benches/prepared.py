"""A prepared mean of 8 rows of 1,000 values, beside `np.average`."""

from collections.abc import Callable
from functools import partial

import aggplan
import measure
import numpy as np
from data import Array

CALLS = 2000


def repeated(work: Callable[[], object]) -> None:
    for _ in range(CALLS):
        work()


def compare(title: str, rows: Array | list[Array], weights: Array | None) -> None:
    inputs = {} if weights is None else {"weights": weights}
    plan = aggplan.optimize("mean", rows, inputs=inputs)
    ours = partial(plan.run, rows, inputs=inputs)
    theirs = partial(np.average, rows, 0, weights)
    np.testing.assert_allclose(ours()["result"], theirs(), rtol=1e-5)
    own, peer = measure.least_seconds([partial(repeated, it) for it in (ours, theirs)], 25)
    each = 1e6 / CALLS
    print(f"{title}: {own * each:.1f} us, np.average {peer * each:.1f} us, ratio {peer / own:.2f}")


if __name__ == "__main__":
    array = np.random.default_rng(0).random((8, 1000), np.float32)
    stacks: dict[str, Array | list[Array]] = {"an array": array, "a list of rows": list(array)}
    for name, stack in stacks.items():
        compare(f"{name}, with weights", stack, np.arange(1.0, 9))
        compare(name, stack, None)
