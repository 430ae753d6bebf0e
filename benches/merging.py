"""Merges models in 256 MiB: real ones beside mergekit, and eight made-up ones of 1 GB each.

    benches/run merging [real | large]

`real` downloads two models from huggingface.co. `large` writes 10 GB under `target/`.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file

BASE = "distilbert/distilbert-base-uncased"
TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DENSITY, RUNS = 0.2, 3
WEIGHTS = "model.safetensors"


def merge(recipe: str, models: list[Path], options: list[str], output: Path) -> measure.Measurement:
    shutil.rmtree(output, ignore_errors=True)
    return measure.aggplan([recipe, *models, *options, "-o", f"{output}/", "--memory", "256MiB"])


def mergekit(recipe: str, models: list[Path], base: Path, output: Path) -> measure.Measurement:
    parameters = {"weight": 1.0, "density": DENSITY} if recipe == "ties" else {"weight": 1.0}
    config = {
        "merge_method": recipe,
        "base_model": str(base),
        "models": [{"model": str(model), "parameters": parameters} for model in models],
    }
    path = output.with_suffix(".yaml")
    path.write_text(json.dumps(config))
    shutil.rmtree(output, ignore_errors=True)
    command = Path(sys.executable).with_name("mergekit-yaml")
    return measure.process([command, path, output, "--quiet", "--no-write-model-card"])


def fine_tunes(base: Path, tuned: Path, folder: Path) -> list[Path]:
    """mergekit wants one architecture, so each has the fine-tune's body and the base's head."""
    body, models = load_file(tuned / WEIGHTS), [folder / f"tuned{seed}" for seed in range(3)]
    for seed, model in enumerate(models):
        shutil.copytree(base, model, ignore=shutil.ignore_patterns(WEIGHTS))
        random, tensors = torch.Generator().manual_seed(seed), load_file(base / WEIGHTS)
        for name in tensors.keys() & body.keys():
            noise = torch.randn(body[name].shape, generator=random)
            tensors[name] = body[name] + (1e-3 * noise if seed else 0)
        save_file(tensors, model / WEIGHTS, metadata={"format": "pt"})
    os.sync()
    return models


def real(folder: Path) -> None:
    patterns = ["config.json", "tokenizer*.json", "vocab.txt", WEIGHTS]
    base, tuned = (Path(snapshot_download(it, allow_patterns=patterns)) for it in (BASE, TUNED))
    models, outputs = fine_tunes(base, tuned, folder), (folder / "ours", folder / "theirs")
    start = min(
        measure.process([sys.executable, "-c", "import mergekit.merge"]).seconds for _ in "ab"
    )
    print(f"Importing mergekit takes {start:.1f} s.")
    for recipe, more in {"ties": ["-p", f"density={DENSITY}"], "task_arithmetic": []}.items():
        options = ["-i", f"base={base}", *more]
        runs = [
            (merge(recipe, models, options, outputs[0]), mergekit(recipe, models, base, outputs[1]))
            for _ in range(RUNS)
        ]
        ours, theirs = (min(side, key=lambda run: run.seconds) for side in zip(*runs, strict=True))
        found, expected = (load_file(output / WEIGHTS) for output in outputs)
        far = sum(int(((found[name] - expected[name]).abs() > 1e-6).sum()) for name in found)
        print(
            f"{recipe}: {ours.seconds:.2f} s in {ours.peak_mib:.0f} MiB; mergekit takes"
            f" {theirs.seconds / ours.seconds:.1f} times as long"
            f" ({(theirs.seconds - start) / ours.seconds:.1f} without its import) in"
            f" {theirs.peak_mib:.0f} MiB; {far} of {sum(it.numel() for it in found.values())}"
            " values differ by more than 1e-6"
        )


def by_definition(recipe: str, rows: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    if recipe != "ties":
        return torch.from_numpy((np.mean if recipe == "mean" else np.median)(rows.numpy(), axis=0))
    changes = rows - base
    least_kept = changes.abs().topk(int(DENSITY * len(base))).values[:, -1:]
    kept = changes * (changes.abs() >= least_kept)
    agrees = kept * torch.where(kept.sum(0) >= 0, 1, -1) > 0
    return base + (kept * agrees).sum(0) / agrees.sum(0).clamp(min=1)


def large(folder: Path) -> None:
    # The embedding alone is larger than the budget.
    shapes = {"embed": (65536, 2304)} | {f"layer{at}": (2304, 4608) for at in range(33)}
    paths, torch_seed = [folder / f"model{at}.safetensors" for at in range(9)], torch.manual_seed(0)
    base = {name: 0.02 * torch.randn(shape, generator=torch_seed) for name, shape in shapes.items()}
    for at, path in enumerate(paths):
        noise = 2e-3 if at else 0
        save_file({k: (v + noise * torch.randn_like(v)).bfloat16() for k, v in base.items()}, path)
    del base
    os.sync()

    def layer(path: Path) -> torch.Tensor:
        with safe_open(path, "pt") as file:
            return file.get_tensor("layer7").flatten().double()

    ties = ["-i", f"base={paths[0]}", "-p", f"density={DENSITY}"]
    for recipe, options in {"mean": [], "median": [], "ties": ties}.items():
        runs = [merge(recipe, paths[1:], options, folder / "out") for _ in range(RUNS)]
        rows = torch.stack([layer(path) for path in paths])
        expected = by_definition(recipe, rows[1:], rows[0])
        torch.testing.assert_close(
            layer(folder / "out" / WEIGHTS), expected, rtol=2**-8, atol=1e-12
        )
        seconds, peak = min(run.seconds for run in runs), max(run.peak_mib for run in runs)
        print(f"{recipe} of 8 x 1 GB: {seconds:.1f} s in {peak:.0f} MiB")


if __name__ == "__main__":
    for case in sys.argv[1:] or ["real", "large"]:
        with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as name:
            {"real": real, "large": large}[case](Path(name))
