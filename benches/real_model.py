"""Aggregates eight perturbed copies of distilgpt2, one poisoned, and checks them against NumPy.

It downloads the model from huggingface.co and writes about 3.5 GB under `target/`.
"""

import os
import tempfile
from pathlib import Path

import measure
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

COPIES, POISONED, BOUND = 8, 5, 10.0


def write_copies(base: Path, folder: Path) -> list[Path]:
    model, random = load_file(base), np.random.default_rng(0)
    paths = [folder / f"client{index}.safetensors" for index in range(COPIES)]
    for index, path in enumerate(paths):
        scale = np.float32(100 if index == POISONED else 1e-3)
        copy = {
            name: tensor + scale * random.standard_normal(tensor.shape, dtype=np.float32)
            for name, tensor in model.items()
        }
        save_file(copy, path, metadata={"format": "pt"})
    os.sync()
    return paths


def tensor(path: Path, name: str) -> NDArray[np.float64]:
    with safe_open(path, "np") as file:
        return np.asarray(file.get_tensor(name), np.float64)


def check(base: Path, paths: list[Path], median: Path, clipped: Path) -> None:
    with safe_open(base, "np") as file:
        names = file.keys()
    squares = [
        sum(np.sum((tensor(path, name) - tensor(base, name)) ** 2) for name in names)
        for path in paths
    ]
    factors = np.minimum(1, BOUND / np.sqrt(squares))
    print("NumPy's clipping factors:", np.array2string(factors, precision=6))
    for name in names:
        rows, origin = np.stack([tensor(path, name) for path in paths]), tensor(base, name)
        middle = np.median(rows, axis=0).astype(np.float32)
        np.testing.assert_array_equal(tensor(median, name), middle)
        expected = origin + np.tensordot(factors, rows - origin, 1) / COPIES
        np.testing.assert_allclose(tensor(clipped, name), expected, rtol=1e-7, atol=1e-12)
    print(f"All {len(names)} tensors agree with NumPy.")


def main() -> None:
    base = Path(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as name:
        folder = Path(name)
        paths = write_copies(base, folder)
        options = {"median": [], "clipped_mean": ["-i", f"base={base}", "-p", f"bound={BOUND}"]}
        outputs = [folder / f"{recipe}.safetensors" for recipe in options]
        for (recipe, more), output in zip(options.items(), outputs, strict=True):
            arguments: list[str | Path] = [recipe, *paths, *more, "-o", output]
            runs = [measure.aggplan([*arguments, "--memory", "64MiB"]) for _ in range(3)]
            seconds, peak = min(run.seconds for run in runs), max(run.peak_mib for run in runs)
            print(f"{recipe}: {seconds:.2f} s, peak resident memory {peak:.0f} MiB")
        check(base, paths, *outputs)


if __name__ == "__main__":
    main()
