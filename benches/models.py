"""Merges bf16 models of 467M values, each beside a copy of the same files.

    benches/run models [RECIPE...]

A copy reads every input, and writes and syncs one output. The models take 4.7 GB under `target/`.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import measure
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

RUNS = 5
LAYERS = 24
FOLDER = measure.ROOT / "target/bench-models"


@dataclass(frozen=True)
class Case:
    program: str
    options: list[str]
    fine_tunes: int
    has_base: bool
    target: float


CASES = {
    "mean": Case("mean", [], 3, False, 1.25),
    "task_arithmetic": Case("task_arithmetic", [], 3, True, 1.3),
    "slerp": Case("slerp", ["-p", "t=0.5"], 1, True, 1.5),
    "dare": Case("dare", ["-p", "density=0.5"], 3, True, 2),
    "ties": Case("ties", ["-p", "density=0.2"], 3, True, 2.5),
}


def llama_shapes(layers: int, width: int = 1024, words: int = 32000) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (words, width),
        "model.norm.weight": (width,),
        "lm_head.weight": (words, width),
    }
    of_layer: dict[str, tuple[int, ...]] = {
        **{f"self_attn.{it}_proj": (width, width) for it in "qkvo"},
        **{f"mlp.{it}_proj": (4 * width, width) for it in ("gate", "up")},
        "mlp.down_proj": (width, 4 * width),
        **{f"{it}_layernorm": (width,) for it in ("input", "post_attention")},
    }
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": it for name, it in of_layer.items()}
    return shapes


def written(folder: Path = FOLDER, layers: int = LAYERS, words: int = 32000) -> list[Path]:
    """The base and three fine-tunes. As in trained models, each row has its own scale."""
    paths = [folder / f"model{at}.safetensors" for at in range(4)]
    if paths[-1].exists():
        return paths
    folder.mkdir(parents=True, exist_ok=True)

    def noise(seed: list[int], shape: tuple[int, ...]) -> np.ndarray:
        random = np.random.default_rng(seed)
        scales = random.lognormal(0, 0.3, (shape[0],) + (1,) * (len(shape) - 1))
        return np.asarray(random.standard_normal(shape, np.float32) * scales.astype(np.float32))

    shapes = llama_shapes(layers, words=words)
    base = {name: 0.02 * noise([0, at], shape) for at, (name, shape) in enumerate(shapes.items())}
    for model, path in enumerate(paths):
        tensors = {}
        for at, (name, values) in enumerate(base.items()):
            changed = values + 2e-3 * noise([model, at], values.shape) if model else values
            tensors[name] = changed.astype(ml_dtypes.bfloat16)
        save_file(tensors, path)
    os.sync()
    return paths


def copy(inputs: list[Path], output: Path) -> None:
    piece = memoryview(bytearray(1 << 20))
    with output.open("wb", buffering=0) as written:
        for path in inputs:
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(piece):
                    if path == inputs[0]:
                        written.write(piece[:count])
        os.fsync(written.fileno())


def compare(name: str, case: Case, paths: list[Path]) -> None:
    base, rows = paths[0], paths[1 : 1 + case.fine_tunes]
    inputs = [*rows, base] if case.has_base else rows
    output, report = FOLDER / "out.safetensors", FOLDER / "report.json"
    options = [*case.options, "-i", f"base={base}"] if case.has_base else case.options
    copies, runs = [], []
    for _ in range(RUNS):
        output.unlink(missing_ok=True)
        copies.append(measure.seconds(lambda: copy(inputs, output)))
        output.unlink()
        runs.append(
            measure.aggplan([case.program, *rows, *options, "-o", output, "--report", report])
        )
    best = min(runs, key=lambda run: run.seconds)
    reads = json.loads(report.read_text())["bytes_read"] / sum(it.stat().st_size for it in inputs)
    print(
        f"| `{name}` | {best.seconds:.2f} s, {best.peak_mib:.0f} MiB | {reads:.2f}"
        f" | {min(copies):.2f} s | {best.seconds / min(copies):.2f} | {case.target} |",
        flush=True,
    )


if __name__ == "__main__":
    models = written()
    print("| Recipe | aggplan | Reads of its inputs | A copy | Times a copy | Target |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        compare(name, CASES[name], models)
