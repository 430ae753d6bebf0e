"""Runs a configuration of each of mergekit's methods in 256 MiB, beside a copy of the same files.

    benches/run methods [--large] [--mergekit] [METHOD...]

The models are those of `models.py`, of 0.9 GB each. With `--large` they have 2.7 GB each.
"""

import argparse
import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import measure
import models

COPIES = 2
OUTPUT = models.FOLDER / "merged"
SPARSE: dict[str, object] = {"weight": 0.4, "density": 0.5}


@dataclass(frozen=True)
class Case:
    parameters: dict[str, object] = field(default_factory=dict)
    fine_tunes: int = 3
    has_base: bool = True
    target: float = 5


CASES = {
    "linear": Case({"weight": 1}, has_base=False),
    "slerp": Case({"t": [0.2, 0.8]}, fine_tunes=1, target=1.5),
    "nuslerp": Case({"weight": 1}, fine_tunes=2),
    "multislerp": Case({"weight": 1}),
    "karcher": Case(has_base=False),
    "task_arithmetic": Case({"weight": 0.4}),
    "ties": Case(SPARSE),
    "dare_linear": Case(SPARSE),
    "dare_ties": Case(SPARSE, target=2),
    "breadcrumbs": Case(SPARSE),
    "breadcrumbs_ties": Case(SPARSE),
    "della": Case(SPARSE),
    "della_linear": Case(SPARSE),
    "model_stock": Case(target=1.5),
    "sce": Case({"select_topk": 0.5}),
    "arcee_fusion": Case(fine_tunes=1),
    "nearswap": Case({"t": 0.001}, fine_tunes=1),
    "ram": Case(),
    "ramplus_tl": Case(),
    "passthrough": Case(fine_tunes=1, has_base=False),
}


def folders(layers: int) -> list[Path]:
    """The base and three fine-tunes, as folders that transformers loads."""
    root = models.FOLDER if layers == models.LAYERS else models.FOLDER / f"{layers}-layers"
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 16,
        "vocab_size": 32000,
        "tie_word_embeddings": False,
    }
    made = []
    for weights in models.written(root, layers):
        folder = weights.with_suffix("")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "model.safetensors").hardlink_to(weights)
        (folder / "config.json").write_text(json.dumps(config))
        made.append(folder)
    return made


def configuration(method: str, base: list[Path], rows: list[Path]) -> Path:
    config = {
        "merge_method": method,
        "models": [{"model": str(row)} for row in rows],
        "parameters": CASES[method].parameters,
        "dtype": "bfloat16",
    }
    if base:
        config["base_model"] = str(base[0])
    path = models.FOLDER / f"{method}.yml"
    path.write_text(json.dumps(config))
    return path


def compare(method: str, all_folders: list[Path], with_mergekit: bool) -> None:
    case = CASES[method]
    base = all_folders[:1] if case.has_base else []
    rows = all_folders[1 : 1 + case.fine_tunes]
    config = configuration(method, base, rows)
    inputs = [folder / "model.safetensors" for folder in [*rows, *base]]
    copied = models.FOLDER / "out.safetensors"
    copies = []
    for _ in range(COPIES):
        copies.append(measure.seconds(lambda: models.copy(inputs, copied)))
        copied.unlink()
    ours = measure.aggplan([config, "-o", f"{OUTPUT}/", "--memory", "256MiB"])
    shutil.rmtree(OUTPUT)
    cells = [f"`{method}`", f"{ours.seconds:.1f} s, {ours.peak_mib:.0f} MiB"]
    cells.append(f"{ours.seconds / min(copies):.2f}")
    cells.append(str(case.target))
    if with_mergekit:
        command = Path(sys.executable).with_name("mergekit-yaml")
        theirs = measure.process([command, config, OUTPUT, "--quiet", "--no-write-model-card"])
        shutil.rmtree(OUTPUT)
        cells.append(f"{theirs.seconds:.0f} s, {theirs.peak_mib:.0f} MiB")
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--mergekit", action="store_true")
    parser.add_argument("methods", nargs="*")
    arguments = parser.parse_args()
    made = folders(78 if arguments.large else models.LAYERS)
    print("| Method | aggplan | Times a copy | Target |" + " mergekit |" * arguments.mergekit)
    print("|---" * (4 + arguments.mergekit) + "|")
    for name in arguments.methods or CASES:
        compare(name, made, arguments.mergekit)
