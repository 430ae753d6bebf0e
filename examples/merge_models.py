"""Merges real models from Hugging Face in 256 MiB, and runs a sentence through each result.

    pip install transformers torch
    cargo install --locked --path .
    python examples/merge_models.py

It downloads 1.1 GB, and writes as much into a temporary folder.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file
from transformers import pipeline

BASE = "distilbert/distilbert-base-uncased"
TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCE = "The capital of France is [MASK]."


def download(name: str) -> Path:
    """The model's folder in the cache, which aggplan reads as it is."""
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def aggplan(*arguments: str | Path) -> int:
    command: list[str | Path] = ["aggplan", "run", *arguments, "--memory", "256MiB"]
    return subprocess.run(command, check=False).returncode


def noisy_copy(model: Path, seed: int, folder: Path) -> Path:
    """The noise is as large as the fine-tune's own changes, so that signs conflict."""
    random, path = np.random.default_rng(seed), folder / f"noisy{seed}.safetensors"
    tensors = load_file(model / "model.safetensors")
    for tensor in tensors.values():
        tensor += np.float32(1e-3) * random.standard_normal(tensor.shape, dtype=np.float32)
    save_file(tensors, path)
    return path


def main() -> None:
    base, tuned = download(BASE), download(TUNED)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copies = [noisy_copy(tuned, seed, folder) for seed in (1, 2)]
        merges: dict[str, list[str | Path]] = {
            "ties": [tuned, *copies, "-p", "density=0.2"],
            "task_arithmetic": [tuned, "-p", "scale=0.5"],
        }
        for recipe, arguments in merges.items():
            # The heads differ, so the body is merged, and the base's head is copied.
            options = ["-i", f"base={base}", "--include", "distilbert.*"]
            if aggplan(recipe, *arguments, *options, "-o", f"{folder / recipe}/") != 0:
                raise SystemExit(f"{recipe} failed")
            best = pipeline("fill-mask", model=str(folder / recipe))(SENTENCE)[0]
            print(f"{recipe}: {best['sequence']} ({best['score']:.2f})", flush=True)

        print("These two have different architectures:", flush=True)
        unlike = [download("google/flan-t5-small"), download("google-t5/t5-small")]
        if aggplan("mean", *unlike, "-o", f"{folder}/t5/") != 1:
            raise SystemExit("their mean should have been refused")


if __name__ == "__main__":
    main()
