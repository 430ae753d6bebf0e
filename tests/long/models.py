"""Merges real models with aggplan, and compares what the results compute with a merge by hand."""

import copy
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import huggingface_hub
import sentence_transformers
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers.sentence_transformer.modules import Dense

AGGPLAN = Path(os.environ["AGGPLAN"]).resolve()
TEXT = "A small boat crossed the harbor at dawn."
OTHER_FORMATS = [
    "*.bin",
    "*.h5",
    "*.ot",
    "*.msgpack",
    "*.onnx",
    "*.tflite",
    "coreml/*",
    "openvino/*",
]
# Of the largest output. The two merges may round a weight differently.
TOLERANCE = 1e-4


def download(name: str) -> str:
    return str(huggingface_hub.snapshot_download(name, ignore_patterns=OTHER_FORMATS))


def aggplan(*words: object) -> None:
    subprocess.run([AGGPLAN, "run", *map(str, words), "--memory", "256MiB"], check=True)


def changed(model: Any) -> Any:
    """A copy with noise on every weight, in place of a fine-tune."""
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.add_(0.05 * weight.abs().mean() * torch.randn_like(weight))
    return other


def halfway(model: Any, other: Any) -> Any:
    merged = copy.deepcopy(model)
    for weight, theirs in zip(merged.parameters(), other.parameters(), strict=True):
        weight.copy_((weight.double() + theirs.double()) / 2)
    return merged


def load(kind: Any, folder: object) -> Any:
    """Fails if transformers has to make up a weight."""
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    return model


def compare(outputs: Callable[[Any], torch.Tensor], merged: Any, by_hand: Any, first: Any) -> None:
    expected = outputs(by_hand)
    found = outputs(merged)
    assert found.shape == expected.shape, (found.shape, expected.shape)
    error = float((found - expected).abs().max() / expected.abs().max())
    unmerged = float((outputs(first) - expected).abs().max() / expected.abs().max())
    print(f"  differs from the merge by hand by {error:.1e}, and the first model by {unmerged:.1e}")
    assert error < TOLERANCE < unmerged


def store_every_name(model: Any, folder: Path) -> None:
    """Saves tied tensors under all their names, as a converted PyTorch checkpoint has them."""
    model.save_pretrained(folder)
    tensors = {name: it.clone().contiguous() for name, it in model.state_dict().items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def sentences(scratch: Path) -> None:
    """Pooling, and a dense layer in a subfolder."""
    model = sentence_transformers.SentenceTransformer(
        download("sentence-transformers/all-MiniLM-L6-v2")
    )
    model = sentence_transformers.SentenceTransformer(
        modules=[model[0], model[1], Dense(384, 64), model[2]]
    )
    other = changed(model)
    model.save(str(scratch / "a"))
    other.save(str(scratch / "b"))
    for _ in range(2):
        aggplan("mean", scratch / "a", scratch / "b", "-o", f"{scratch}/out/")
    merged = sentence_transformers.SentenceTransformer(str(scratch / "out"))
    compare(
        lambda it: it.encode([TEXT], convert_to_tensor=True), merged, halfway(model, other), model
    )


def hub_sentences(scratch: Path) -> None:
    """The folder as it is published, with a copy that today's library saved."""
    hub = download("sentence-transformers/all-MiniLM-L6-v2")
    model = sentence_transformers.SentenceTransformer(hub)
    other = changed(model)
    other.save(str(scratch / "b"))
    aggplan("mean", hub, scratch / "b", "-o", f"{scratch}/out/")
    merged = sentence_transformers.SentenceTransformer(str(scratch / "out"))
    compare(
        lambda it: it.encode([TEXT], convert_to_tensor=True), merged, halfway(model, other), model
    )


def published(name: str, kind: Any, scratch: Path, *options: str) -> None:
    """The Hub's checkpoint as the base, with a saved copy and one that stores every tied name."""
    hub = download(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    model = load(kind, hub)
    inputs = {"input_ids": ids}
    if model.main_input_name == "input_features":
        inputs = {"input_features": torch.randn(1, 80, 3000)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids
    other = changed(model)
    by_hand = halfway(model, other)
    other.save_pretrained(scratch / "saved")
    tokenizer.save_pretrained(scratch / "saved")
    store_every_name(other, scratch / "whole")
    out = f"{scratch}/out/"
    jobs: list[list[object]] = [
        ["task_arithmetic", scratch / "saved", "-i", f"base={hub}", "-p", "scale=0.5", *options],
        ["mean", hub, "-i", f"base={scratch}/whole", scratch / "whole", *options],
    ]
    for job in jobs:
        aggplan(*job, "-o", out)
        compare(lambda it: it(**inputs).logits, load(kind, out), by_hand, model)
    aggplan("dare", hub, "-i", f"base={scratch}/whole", "-p", "density=0.5", *options, "-o", out)
    # transformers ties stored copies only if they are equal, and then counts them once.
    assert load(kind, out).num_parameters() == model.num_parameters()


def pipeline(scratch: Path) -> None:
    """A tiny pipeline with random weights, whose result is sharded."""
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(32, 32),
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )
    other = changed(unet)
    for name, model in [("a", unet), ("b", other)]:
        diffusers.DDPMPipeline(model, diffusers.DDPMScheduler()).save_pretrained(scratch / name)
    aggplan("mean", scratch / "a", scratch / "b", "-o", f"{scratch}/out/", "--shard-size", "500KB")
    merged = diffusers.DDPMPipeline.from_pretrained(scratch / "out").unet
    noise = torch.randn(1, 3, 8, 8)
    compare(lambda it: it(noise, 10).sample, merged, halfway(unet, other), unet)


CASES: dict[str, Callable[[Path], None]] = {
    "sentences": sentences,
    "hub_sentences": hub_sentences,
    "gpt2": lambda it: published("openai-community/gpt2", transformers.AutoModelForCausalLM, it),
    # The Hub's BERT also has a pooler and a head for the next sentence.
    "bert": lambda it: published(
        "google-bert/bert-base-uncased", transformers.AutoModelForMaskedLM, it, "--mismatch", "base"
    ),
    "t5": lambda it: published("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM, it),
    "flan_t5": lambda it: published("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM, it),
    "whisper": lambda it: published(
        "openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq, it
    ),
    "pipeline": pipeline,
}


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or CASES:
        print(name, flush=True)
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch))


if __name__ == "__main__":
    main()
