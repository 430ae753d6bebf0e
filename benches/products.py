"""The recipes that multiply matrices, beside NumPy, scikit-learn and SciPy."""

import argparse
import warnings

import numpy as np
import scipy.sparse
import targets
from data import TALL, Array, job, normal
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from targets import Case

NODES = 1_000_000


def measurements() -> Array:
    """Columns of different sizes that depend on each other, and do not lie around 0."""
    sizes = 0.95 ** np.arange(TALL[1])
    turn = np.linalg.qr(normal((TALL[1], TALL[1]), np.float64, 1))[0]
    return np.asarray((normal(TALL, np.float64) * sizes) @ turn + 3)


def covariance() -> Case:
    x = measurements()
    peer = {"NumPy": lambda: np.cov(x, rowvar=False)}
    return Case("Tall covariance", 1.5, job("covariance", x), peer)


def pca() -> Case:
    x = measurements()
    ours = job("pca", x, "components", params={"k": 5})
    peer = {"scikit-learn": lambda: PCA(5).fit(x).components_}
    return Case("Tall PCA, k = 5", 1, ours, peer)


def gaussian_mixture() -> Case:
    x = normal(TALL, np.float64)
    x += 0.3 * normal((16, TALL[1]), np.float64, 1)[np.arange(TALL[0]) % 16]
    model = GaussianMixture(
        16,
        covariance_type="diag",
        tol=0,
        max_iter=10,
        init_params="random_from_data",
        weights_init=np.full(16, 1 / 16),
        means_init=x[:16],
        precisions_init=np.tile(1 / x.var(0, ddof=1), (16, 1)),
    )
    params = {"k": 16, "steps": 10, "tolerance": 0}
    ours = job("gaussian_mixture", x, "means", inputs={"start": x[:16]}, params=params)
    peer = {"scikit-learn": lambda: model.fit(x).means_}
    return Case("Tall mixture of 16 Gaussians, 10 steps", 3, ours, peer)


def pagerank() -> Case:
    random = np.random.default_rng(0)
    sources = random.integers(NODES, size=10 * NODES)
    # A few nodes get most links, wherever they lie.
    ends = random.permutation(NODES)[(NODES * random.random(10 * NODES) ** 3).astype(int)]
    links = scipy.sparse.csr_array((np.ones(10 * NODES), (sources, ends)), (NODES, NODES))

    def by_scipy() -> Array:
        outgoing = links.sum(axis=1)
        divisor = np.where(outgoing > 0, outgoing, 1)
        ranks = np.full(NODES, 1 / NODES)
        moved = np.inf
        while moved > 1e-10:
            followed = 0.85 * ((ranks / divisor) @ links)
            following = followed + (1 - followed.sum()) / NODES
            moved = np.abs(following - ranks).sum()
            ranks = following
        return ranks

    title = "PageRank of 1M nodes and 10M links"
    return Case(title, 1, job("pagerank", links), {"SciPy": by_scipy}, 1e-12)


def histogram() -> Case:
    x = normal(TALL, np.float64)
    ours = job("histogram", x, params={"bins": 64, "low": -3, "high": 3})
    peer = {"NumPy": lambda: np.stack([np.histogram(it, 64, (-3, 3))[0] for it in x.T], 1)}
    return Case("Tall histogram, 64 bins", 3, ours, peer, 0)


CASES = {it.__name__: it for it in (covariance, pca, gaussian_mixture, pagerank, histogram)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="the least time is reported")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Job | aggplan | A peer takes this many times as long | Target |\n|---|---|---|---|")
    for name in options.cases or CASES:
        targets.compare(CASES[name](), options.repeats)
