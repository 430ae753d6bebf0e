"""Each kind of adapter that PEFT saves, through aggplan and through PEFT."""

import copy
import os
import subprocess
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import peft
import renamed_models
import small_models
import torch
import transformers as tf

TOKENS = torch.tensor([[1, 5, 9, 30, 7, 44]])
PIXELS = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "num_labels": 3}
    return tf.ResNetForImageClassification(tf.ResNetConfig(**sizes))


def classifier():
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 40}
    config = tf.BertConfig(num_hidden_layers=2, vocab_size=64, **sizes)
    return tf.BertForSequenceClassification(config)


@dataclass
class Case:
    make: object
    config: dict
    # What the second adapter has otherwise, beside its rank.
    second: dict = field(default_factory=dict)
    is_pickled: bool = False
    added_tokens: int = 0
    # Whether a mean needs the base, and so a rank.
    needs_base: bool = False
    # PEFT's merge then changes what the adapter computes.
    merge_differs: bool = False


ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
EMBEDDING = {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}
GPT2 = {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True}
CONVOLUTIONS = {"target_modules": ["convolution"], "modules_to_save": ["classifier"]}
QUERIES = {"target_modules": ["query", "value"], "task_type": "SEQ_CLS"}
PATTERNS = {"rank_pattern": {"v_proj": 5}, "alpha_pattern": {r"layers\.1\..*q_proj": 3}}
SAVED = {**ATTENTION, "modules_to_save": ["embed_tokens", "lm_head"]}
DORA = {"use_dora": True}
llama = small_models.llama
towers = small_models.with_vision
CASES = {
    "plain": Case(llama, ATTENTION, {"target_modules": "all-linear"}),
    "patterns": Case(llama, ATTENTION | PATTERNS),
    "rslora": Case(llama, ATTENTION | PATTERNS | {"use_rslora": True}),
    "bin": Case(llama, ATTENTION, is_pickled=True),
    "transposed": Case(small_models.gpt2, GPT2),
    "embedding": Case(llama, {"target_modules": ["q_proj", "embed_tokens"]}, ATTENTION),
    "embedding and head": Case(llama, EMBEDDING),
    "convolution": Case(resnet, CONVOLUTIONS),
    "dora": Case(llama, EMBEDDING | DORA, needs_base=True),
    "dora transposed": Case(small_models.gpt2, GPT2 | DORA, needs_base=True),
    "dora convolution": Case(resnet, CONVOLUTIONS | DORA, needs_base=True),
    "saved modules": Case(llama, SAVED),
    "saved by one": Case(llama, SAVED, {"modules_to_save": None}, needs_base=True),
    "saved and tied": Case(small_models.tied, ATTENTION | {"modules_to_save": ["embed_tokens"]}),
    "saved, tying kept": Case(small_models.tied, SAVED | {"ensure_weight_tying": True}),
    "tied": Case(small_models.tied, ATTENTION),
    "tied head": Case(small_models.tied, {"target_modules": ["lm_head"]}, merge_differs=True),
    "grown": Case(llama, SAVED, added_tokens=3),
    "grown with factors": Case(llama, EMBEDDING, added_tokens=3),
    "classifier": Case(classifier, QUERIES),
    "all biases": Case(classifier, QUERIES | {"bias": "all"}, {"target_modules": ["key"]}),
    "own biases": Case(classifier, QUERIES | {"bias": "lora_only"}),
    "lora_bias": Case(classifier, QUERIES | {"lora_bias": True}, {"lora_bias": False}),
    "towers, saved": Case(towers, SAVED),
    "towers, saved and tied": Case(towers, ATTENTION | {"modules_to_save": ["embed_tokens"]}),
    "towers, saved, tying kept": Case(towers, SAVED | {"ensure_weight_tying": True}),
    "towers, tied head": Case(towers, {"target_modules": ["lm_head"]}, merge_differs=True),
    "towers, grown": Case(towers, SAVED, added_tokens=3),
}
for make in renamed_models.RENAMED:
    CASES[f"renamed in {make.__name__}"] = Case(make, {"target_modules": "all-linear"})


def aggplan(*words):
    done = subprocess.run([os.environ["AGGPLAN"], "run", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def logits(model):
    is_for_images = model.config.architectures[0].endswith("ForImageClassification")
    with torch.no_grad():
        return model.eval()(PIXELS if is_for_images else TOKENS).logits


def assert_close(found, expected, what):
    distance = (found - expected).abs().max().item()
    assert distance <= 2e-5 * max(expected.abs().max().item(), 1e-3), f"{what}: off by {distance}"


def trained(base, config, seed):
    """Every value that training would change is changed, so no B is zero."""
    torch.manual_seed(seed)
    # PEFT changes the lists that it is given, and the cases share them.
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**copy.deepcopy(config)))
    with torch.no_grad():
        for values in model.parameters():
            values += 0.05 * torch.randn(values.shape) * values.requires_grad
    return model


def check(case, folder):
    torch.manual_seed(0)
    base = small_models.changed(case.make(), 9)
    base.save_pretrained(folder / "base")
    if case.added_tokens:
        base.resize_token_embeddings(base.config.get_text_config().vocab_size + case.added_tokens)
    with_base = ["-i", f"base={folder}/base"]
    configs = {
        "first": {"r": 3, "lora_alpha": 7, **case.config},
        "second": {"r": 2, "lora_alpha": 2, **case.config, **case.second},
    }
    folded = []
    for seed, (name, config) in enumerate(configs.items()):
        model = trained(base, config, seed)
        grown = {"save_embedding_layers": True} if case.added_tokens else {}
        model.save_pretrained(folder / name, safe_serialization=not case.is_pickled, **grown)
        own_logits = logits(model)
        merged = model.merge_and_unload().state_dict()
        for constraint in ([], ["--constrain", "format=dense"], ["--reproducible"]):
            aggplan("mean", folder / name, *with_base, *constraint, "-o", f"{folder}/folded/")
            ours = type(base).from_pretrained(folder / "folded")
            assert_close(logits(ours), own_logits, "the folded model's logits")
            for key, values in ours.state_dict().items():
                if not case.merge_differs:
                    assert_close(values.float(), merged[key].float(), key)
        folded.append(copy.deepcopy(ours))

    mean = folded[0]
    with torch.no_grad():
        for values, other in zip(mean.parameters(), folded[1].parameters(), strict=True):
            values.lerp_(other, 0.75)
    rows = [folder / "first", folder / "second", "-i", "weights=1,3"]
    ways = [[*with_base, "--rank", "1000"]] + ([] if case.needs_base else [[]])
    for way in ways:
        aggplan("mean", *rows, *way, "-o", f"{folder}/mean/")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*(missing adapter keys|did not match).*")
            loaded = peft.PeftModel.from_pretrained(copy.deepcopy(base), folder / "mean")
        assert_close(logits(loaded), logits(mean), f"the logits of a mean with {way}")


def check_extraction(make, folder):
    """At full rank, the adapter of a whole fine-tune is that fine-tune."""
    torch.manual_seed(0)
    base = small_models.changed(make(), 9)
    tuned = small_models.changed(base, 1)
    base.save_pretrained(folder / "base")
    tuned.save_pretrained(folder / "tuned")
    options = ["-i", f"base={folder}/base", "--rank", "1000", "-o", f"{folder}/lora/"]
    aggplan("mean", folder / "tuned", *options)
    loaded = peft.PeftModel.from_pretrained(base, folder / "lora")
    assert_close(logits(loaded), logits(tuned), "the logits of an extracted adapter")
    # A tower for images has no part in the logits of a text.
    merged = loaded.merge_and_unload()
    for key, values in tuned.named_parameters():
        assert_close(merged.get_parameter(key), values, key)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    checks = {name: (check, case) for name, case in CASES.items()}
    plain = (llama, small_models.tied, small_models.gpt2, resnet, classifier)
    for make in plain + renamed_models.RENAMED + renamed_models.FUSED:
        checks[f"extracted from {make.__name__}"] = check_extraction, make
    failures = 0
    for name, (work, subject) in checks.items():
        if all(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    work(subject, Path(folder))
                    print("ok  ", name)
                except Exception:
                    failures += 1
                    print("FAIL", name, traceback.format_exc(limit=-1))
    sys.exit(failures > 0)
