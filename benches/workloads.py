"""The workloads of the regret benchmark. Every fourth is held out: no tuning looks at it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import data
import ml_dtypes
import numpy as np
import polars as pl
import scipy.sparse
from data import DESCENT, Array, normal
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

WIDE, TALL, SQUARE, NARROW = (64, 600_000), (200_000, 100), (5000, 5000), (2_000_000, 8)
ROOMY = "4GiB"


@dataclass(frozen=True)
class Stack:
    """What a job is given, and the same values in memory, for the inputs that go with them."""

    given: Any
    values: Any


@dataclass(frozen=True)
class Workload:
    name: str
    # A recipe's name, a file, or the lines of a program that has the stack X.
    program: str | Path
    stack: str
    memory: str = ROOMY
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    output: str = "result"


@dataclass(frozen=True)
class Models:
    """Stands for the values of fine-tunes, which no input needs."""

    shape: tuple[int, int]
    base: Path


def in_memory(x: Array) -> Stack:
    return Stack(x, x)


def as_npy(folder: Path, x: Array) -> Stack:
    return Stack(data.saved(folder / "x.npy", x), x)


def as_checkpoints(folder: Path, x: Array, tensors: int = 1) -> Stack:
    return Stack(data.checkpoints(folder, x, tensors), x)


def as_table(path: Path, x: Array) -> Stack:
    frame = pl.DataFrame(x.round(6), [f"x{at}" for at in range(x.shape[1])])
    frame.write_csv(path) if path.suffix == ".csv" else frame.write_parquet(path)
    return Stack(path, x)


def as_npz(folder: Path, x: scipy.sparse.csr_array) -> Stack:
    scipy.sparse.save_npz(folder / "x.npz", x, compressed=False)
    return Stack(folder / "x.npz", x)


def as_fine_tunes(folder: Path, name: str, count: int, dtype: type[np.generic]) -> Stack:
    """A model from huggingface.co as the base, and copies of it with seeded changes."""
    real = load_file(hf_hub_download(name, "model.safetensors"))
    floats = {key: values for key, values in real.items() if values.dtype.kind == "f"}
    random = np.random.default_rng(0)
    paths = [folder / f"model{at}.safetensors" for at in range(count + 1)]
    for at, path in enumerate(paths):
        tensors = {}
        for key, values in floats.items():
            change = 0.1 * values.std() * random.standard_normal(values.shape, np.float32)
            tensors[key] = (values + change if at else values).astype(dtype)
        save_file(tensors, path)
    return Stack(paths[1:], Models((count, sum(it.size for it in floats.values())), paths[0]))


MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"

STACKS: dict[str, Callable[[Path], Stack]] = {
    "wide, memory": lambda _: in_memory(normal(WIDE, np.float32)),
    "wide, files": lambda folder: as_checkpoints(folder, normal(WIDE, np.float32), 20),
    "500 files": lambda folder: as_checkpoints(folder, normal((500, 100_000), np.float32), 5),
    "8 files": lambda folder: as_checkpoints(folder, normal((8, 4_000_000), np.float32), 40),
    "tall, memory": lambda _: in_memory(normal(TALL, np.float64)),
    "tall, file": lambda folder: as_npy(folder, normal(TALL, np.float64)),
    "tall, by columns": lambda folder: as_npy(folder, np.asfortranarray(normal(TALL, np.float64))),
    "narrow, memory": lambda _: in_memory(normal(NARROW, np.float64)),
    "square, memory": lambda _: in_memory(normal(SQUARE, np.float32)),
    "square, file": lambda folder: as_npy(folder, normal(SQUARE, np.float32)),
    "mostly 0, memory": lambda _: in_memory(data.sparse((20_000, 1500), 0.01).toarray()),
    "mostly 0, file": lambda folder: as_npy(folder, data.sparse((20_000, 1500), 0.03).toarray()),
    "sparse, file": lambda folder: as_npz(folder, data.sparse((200_000, 5000), 0.004)),
    "3 MiniLMs, bf16": lambda folder: as_fine_tunes(folder, MINILM, 3, ml_dtypes.bfloat16),
    "1 MiniLM, f32": lambda folder: as_fine_tunes(folder, MINILM, 1, np.float32),
    "5 ResNets, f32": lambda folder: as_fine_tunes(folder, RESNET, 5, np.float32),
    "CSV": lambda folder: as_table(folder / "x.csv", normal((200_000, 20), np.float64)),
    "Parquet": lambda folder: as_table(folder / "x.parquet", normal((400_000, 20), np.float64)),
}

WEIGHTS = {"weights": lambda x: np.arange(1.0, x.shape[0] + 1)}
NO_BASE = {"base": lambda _: 0}
BASE = {"base": lambda models: models.base}
CLASSES = {"y": data.classes}
SCORES = {"y": data.noisy_scores}
START = {"start": lambda x: np.array(x[:8])}
FEW_KEYS = {"by": lambda x: data.keys(x.shape[0], 50)}
BOUND, STEPS = {"bound": 1}, {"steps": 10}
CONVERGING, CLUSTERS = {"steps": 10, "tolerance": 0}, {"k": 8, "steps": 5}

DEVIATION = "output result = median(abs(X - median(X)))"
DIRECTION = "output result = mean(X / row_norm(X))"
OUTLIERS = "output result = row_max(abs(X - mean(X)) / sqrt(variance(X)))"
MOMENTS = "output result = (max(X) - min(X)) * mean(X) / variance(X)"
SOFTMAX = "output result = mean(exp(X - row_max(X)))"
MEDIAN_OF_TENSORS = """z = mean(X)
repeat 4 {
    pull = 1 / (tensor_norm(X - z) + 1e-9)
    z = sum(X * pull) / sum(pull)
}
output result = z"""
POWER = """v = zeros(X) + 1
repeat 12 {
    u = sum(X * dot(X, v))
    v = u / row_norm(u)
}
output result = v"""

WORKLOADS = [
    Workload("weighted mean", "mean", "wide, memory", inputs=WEIGHTS),
    Workload("median", "median", "wide, memory"),
    Workload("clipped mean", "clipped_mean", "wide, memory", ROOMY, BOUND, NO_BASE),
    Workload("Krum", "krum", "wide, memory", params={"faulty": 10}),
    Workload("geometric median", "geometric_median", "wide, memory", params=CONVERGING),
    Workload("moments", MOMENTS, "wide, memory", "32MiB"),
    Workload("mean", "mean", "wide, files", "16MiB"),
    Workload("trimmed mean", "trimmed_mean", "wide, files", params={"trim_count": 6}),
    Workload("median", "median", "wide, files"),
    Workload("geometric median", "geometric_median", "wide, files", "64MiB", CONVERGING),
    Workload("centered clip", "centered_clip", "wide, files", ROOMY, BOUND, NO_BASE),
    Workload("deviation", DEVIATION, "wide, files", "16MiB"),
    Workload("mean", "mean", "500 files"),
    Workload("median", "median", "500 files", "16MiB"),
    Workload("direction", DIRECTION, "500 files"),
    Workload("clipped mean", "clipped_mean", "500 files", "8MiB", BOUND, NO_BASE),
    Workload("median", "median", "8 files"),
    Workload("TIES", "ties", "8 files", "256MiB", {"density": 0.2}, NO_BASE),
    Workload("Krum", "krum", "8 files", "32MiB", {"faulty": 2}),
    Workload("geometric median", "geometric_median", "8 files", params=CONVERGING),
    Workload("descent", DESCENT, "tall, memory", ROOMY, STEPS, CLASSES, "weights"),
    Workload("k-means", "kmeans", "tall, memory", ROOMY, CLUSTERS, START, "centers"),
    Workload("moments", MOMENTS, "tall, memory"),
    Workload("outliers", OUTLIERS, "tall, memory"),
    Workload("descent", DESCENT, "tall, file", ROOMY, STEPS, CLASSES, "weights"),
    Workload("descent", DESCENT, "tall, file", "96MiB", STEPS, CLASSES, "weights"),
    Workload("median", "median", "tall, file", "32MiB"),
    Workload("k-means", "kmeans", "tall, file", "16MiB", CLUSTERS, START, "centers"),
    Workload("grouped mean", "stats", "tall, file", inputs=FEW_KEYS, output="mean"),
    Workload("moments", MOMENTS, "tall, by columns"),
    Workload("descent", DESCENT, "tall, by columns", ROOMY, STEPS, CLASSES, "weights"),
    Workload("direction", DIRECTION, "tall, by columns", "32MiB"),
    Workload("moments", MOMENTS, "narrow, memory"),
    Workload("descent", DESCENT, "narrow, memory", ROOMY, {"steps": 3}, CLASSES, "weights"),
    Workload("median", "median", "narrow, memory"),
    Workload("grouped variance", "stats", "narrow, memory", inputs=FEW_KEYS, output="variance"),
    Workload("power iteration", POWER, "square, memory"),
    Workload("softmax", SOFTMAX, "square, memory"),
    Workload("outliers", OUTLIERS, "square, file", "8MiB"),
    Workload("power iteration", POWER, "square, file", "64MiB"),
    Workload("descent", DESCENT, "mostly 0, memory", ROOMY, {"steps": 40}, CLASSES, "weights"),
    Workload("power iteration", POWER, "mostly 0, memory"),
    Workload("descent", DESCENT, "mostly 0, file", "64MiB", {"steps": 30}, CLASSES, "weights"),
    Workload("k-means", "kmeans", "mostly 0, file", ROOMY, CLUSTERS, START, "centers"),
    Workload("descent", DESCENT, "sparse, file", ROOMY, STEPS, CLASSES, "weights"),
    Workload("direction", "output result = mean(X * row_norm(X))", "sparse, file", "16MiB"),
    Workload("moments", MOMENTS, "CSV"),
    Workload("outliers", OUTLIERS, "CSV"),
    Workload("power iteration", POWER, "CSV", "16MiB"),
    Workload("regression", "linear_regression", "Parquet", ROOMY, {}, SCORES, "coefficients"),
    Workload("moments", MOMENTS, "Parquet", "64MiB"),
    Workload("median", "median", "Parquet"),
    Workload("TIES", "ties", "3 MiniLMs, bf16", ROOMY, {"density": 0.2}, BASE),
    Workload("DARE", "dare", "3 MiniLMs, bf16", ROOMY, {"density": 0.53}, BASE),
    Workload("task arithmetic", "task_arithmetic", "3 MiniLMs, bf16", "16MiB", inputs=BASE),
    Workload("compare", "compare", "3 MiniLMs, bf16", inputs=BASE, output="distance"),
    Workload("SLERP", "slerp", "1 MiniLM, f32", params={"t": 0.5}, inputs=BASE),
    Workload("TIES", "ties", "5 ResNets, f32", "32MiB", {"density": 0.5}, BASE),
    Workload("median of each tensor", MEDIAN_OF_TENSORS, "5 ResNets, f32"),
    Workload("mean", "mean", "5 ResNets, f32"),
]
HELD_OUT = WORKLOADS[1::4]
