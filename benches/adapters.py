"""Combines LoRA adapters of a 7B Llama's shapes, and folds one into a model.

    benches/run adapters [--peft] [mean | krum | fold | ties]...

The 32 adapters have the rank 16 in all seven linear layers, and take 5.1 GB under `target/`.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import measure
import models
import numpy as np
from safetensors.numpy import save_file

RANK = 16
FOLDER = models.FOLDER / "adapters"
OUTPUT = FOLDER / "out"
LAYERS = 32
Shapes = dict[str, tuple[int, ...]]


def linear_layers(layers: int, width: int, inner: int) -> Shapes:
    of_layer: Shapes = {f"self_attn.{it}_proj": (width, width) for it in "qkvo"}
    of_layer |= {f"mlp.{it}_proj": (inner, width) for it in ("gate", "up")}
    of_layer["mlp.down_proj"] = width, inner
    return {
        f"model.layers.{at}.{name}": it for at in range(layers) for name, it in of_layer.items()
    }


def adapter(name: str, seed: int, shapes: Shapes) -> Path:
    """As after federated training: all have nearly one A, and their Bs have a share in common."""
    folder = FOLDER / name
    if (folder / "adapter_config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    common, own = np.random.default_rng(0), np.random.default_rng(1 + seed)

    def factor(shape: tuple[int, int], spread: float) -> np.ndarray:
        draws = [it.standard_normal(shape, np.float32) for it in (common, own)]
        return np.asarray(0.01 * (draws[0] + spread * draws[1]), np.float32)

    tensors = {}
    for module, (outputs, inputs) in shapes.items():
        tensors[f"base_model.model.{module}.lora_A.weight"] = factor((RANK, inputs), 0.1)
        tensors[f"base_model.model.{module}.lora_B.weight"] = factor((outputs, RANK), 1)
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 32, "target_modules": list(shapes)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    os.sync()
    return folder


def of_7b(count: int) -> list[Path]:
    shapes = linear_layers(LAYERS, 4096, 11008)
    return [adapter(f"7b-{seed}", seed, shapes) for seed in range(count)]


def timed(*words: str | Path) -> measure.Measurement:
    taken = measure.aggplan([*words, "-o", f"{OUTPUT}/", "--memory", "256MiB"])
    shutil.rmtree(OUTPUT)
    return taken


def seconds_of_peft(count: int) -> float:
    """Its dense SVD of one square and one oblong layer, scaled to all layers."""
    import peft
    import torch

    seconds = 0.0
    for outputs, per_layer in ((4096, 4), (11008, 3)):
        config = peft.LoraConfig(r=RANK, target_modules=["0"], init_lora_weights=False)
        layer = torch.nn.Sequential(torch.nn.Linear(4096, outputs, bias=False))
        model = peft.get_peft_model(layer, config, adapter_name="a0")
        names = [f"a{at}" for at in range(count)]
        for name in names[1:]:
            model.add_adapter(name, config)
        start = time.perf_counter()
        model.add_weighted_adapter(
            names, [1 / count] * count, "mean", "svd", svd_rank=RANK, svd_full_matrices=False
        )
        seconds += (time.perf_counter() - start) * per_layer * LAYERS
    return seconds


def show(job: str, taken: measure.Measurement, beside: str = "") -> None:
    print(f"| {job} | {taken.seconds:.2f} s, {taken.peak_mib:.0f} MiB | {beside} |", flush=True)


def mean(with_peft: bool) -> None:
    theirs = seconds_of_peft(4) if with_peft else None
    taken = timed("mean", *of_7b(4), "--rank", str(RANK))
    beside = f"PEFT takes {theirs / taken.seconds:.0f} times as long" if theirs else ""
    show(f"`mean` of 4, cut to rank {RANK}", taken, beside)
    show(f"`mean` of 32, cut to rank {RANK}", timed("mean", *of_7b(32), "--rank", str(RANK)))


def of_small_model(count: int) -> tuple[Path, list[Path]]:
    shapes = linear_layers(models.LAYERS, 1024, 4096)
    return models.written()[0], [adapter(f"small-{seed}", seed, shapes) for seed in range(count)]


def fold() -> None:
    base, [row] = of_small_model(1)
    copied = FOLDER / "copy"
    copies, runs = [], []
    for _ in range(models.RUNS):
        copies.append(measure.seconds(lambda: models.copy([base], copied)))
        copied.unlink()
        runs.append(timed("mean", row, "-i", f"base={base}"))
    best = min(runs, key=lambda run: run.seconds)
    show("One folded into its base", best, f"{best.seconds / min(copies):.2f} times a copy")


def ties() -> None:
    base, rows = of_small_model(3)
    options = ["-p", "density=0.2", "-i", f"base={base}"]
    show("`ties` of 3, as a model", timed("ties", *rows, *options))
    show(f"The same, cut to rank {RANK}", timed("ties", *rows, *options, "--rank", str(RANK)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--peft", action="store_true")
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    cases = {
        "mean": lambda: mean(arguments.peft),
        "krum": lambda: show("`krum` of 32", timed("krum", *of_7b(32), "-p", "faulty=4")),
        "fold": fold,
        "ties": ties,
    }
    print("| Job | aggplan | Beside it |\n|---|---|---|")
    for case in arguments.cases or cases:
        cases[case]()
