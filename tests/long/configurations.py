"""Compares aggplan with mergekit, and loads each result in transformers."""

import contextlib
import copy
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import small_models
import torch
import transformers
import yaml
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from safetensors.torch import load_file

AGGPLAN = Path(os.environ["AGGPLAN"]).resolve()
RANDOM = ("dare_linear", "dare_ties", "della", "della_linear")


def models(names="abc", **parameters):
    """Each parameter has a value for each model."""
    listed = [{"model": name} for name in names]
    for key, values in parameters.items():
        for model, value in zip(listed, values, strict=False):
            model.setdefault("parameters", {})[key] = value
    return listed


def case(method, listed, base="base", more=None, **parameters):
    config = {"merge_method": method, "dtype": "float32", "parameters": parameters}
    config |= {"models": listed} if listed else {}
    return config | ({"base_model": base} if base else {}) | (more or {})


def piece(*sources, **more):
    return {"sources": [{"model": m, "layer_range": [a, b], **r} for m, a, b, r in sources], **more}


def weight(number):
    return {"parameters": {"weight": number}}


WEIGHTED = models(weight=[0.5, [0.1, 0.9, 0.3], -0.2], density=[0.6, [0.8, 0.3], 0.45])
PLAIN = models(weight=[0.5, 0.3, 0.4])
PAIR = models("ab", weight=[[0.2, 0.8], 0.4])
FILTERED = [
    {"filter": "attn", "value": [0, 0.5, 0.3, 0.7, 1]},
    {"filter": "mlp", "value": [1, 0.2]},
    {"value": "4e-1"},
]
OF_CHANGES = ["task_arithmetic", "ties", "breadcrumbs", "breadcrumbs_ties", *RANDOM]
METHODS = {
    **{name: case(name, WEIGHTED) for name in OF_CHANGES},
    **{
        f"{name}, with other options": case(
            name,
            WEIGHTED,
            normalize=name not in ("ties", "della"),
            rescale=name not in RANDOM,
            **{"lambda": [0.5, 1.2]},
        )
        for name in OF_CHANGES
    },
    **{f"{name}, all kept": case(name, PLAIN) for name in RANDOM},
    "linear": case("linear", PLAIN, None),
    "linear, with a base": case("linear", models("ab"), weight=0.4, normalize=False),
    "slerp": case("slerp", models("a"), t=FILTERED),
    "nuslerp": case("nuslerp", PAIR, None),
    "nuslerp, with a base": case("nuslerp", PAIR),
    "nuslerp, by lines": case("nuslerp", PAIR, nuslerp_flatten=False),
    "nuslerp, by rows": case("nuslerp", PAIR, nuslerp_flatten=False, nuslerp_row_wise=True),
    "multislerp": case("multislerp", PLAIN, None),
    "multislerp, with a base": case("multislerp", PLAIN, normalize_weights=False),
    "karcher": case("karcher", models(), None),
    "karcher, with a base": case("karcher", models(), max_iter=3, tol=1e-7),
    "model_stock": case("model_stock", models()),
    "model_stock, by lines": case("model_stock", models(), filter_wise=True),
    "sce": case("sce", models()),
    "sce, selecting": case("sce", models(), select_topk=[0.2, 0.7]),
    "arcee_fusion": case("arcee_fusion", models("a")),
    "nearswap": case("nearswap", models("a"), t=[0.001, 0.01]),
    "ram": case("ram", models(), epsilon=0.004),
    "ramplus_tl": case("ramplus_tl", models(), epsilon=0.004, r=0.5, alpha=3),
    "passthrough": case("passthrough", models("a", scale=[FILTERED]), None),
}
STACKED = [
    piece(("a", 0, 3, {})),
    piece(("b", 1, 2, {"parameters": {"scale": 0.5}})),
    piece(("c", 1, 4, {})),
]
# After the layers, mergekit takes only as many of the last slice's sources as the first slice has.
RAGGED = [
    piece(("a", 0, 1, weight(1)), ("b", 0, 1, weight(0.3)), ("c", 0, 1, weight(0.1))),
    piece(("b", 0, 3, weight([0.5, 1]))),
    piece(
        ("a", 1, 4, {}), ("b", 0, 3, {}), ("c", 1, 4, weight(2)), parameters={"weight": [1, 0.2]}
    ),
]
BASES = [
    piece(("a", 0, 2, {}), ("b", 1, 3, {}), base_model="a", parameters={"t": FILTERED[:2]}),
    piece(("base", 1, 4, {}), ("c", 1, 4, {})),
]
SLICES = {
    "slices, stacked": case("passthrough", None, None, {"slices": STACKED}),
    "slices, of different numbers": case("linear", None, None, {"slices": RAGGED}),
    "slices, with their own bases": case("slerp", None, "base", {"slices": BASES}, t=0.3),
    "out_dtype": case("ties", WEIGHTED, more={"out_dtype": "bfloat16"}),
}
PARTS = {
    "text_decoder": {"models": models("ab", weight=[[0, 1], 0.5])},
    "multi_modal_projector": {"models": models("c"), "parameters": {"weight": 1}},
    "vision_tower": {"slices": [piece(("a", 0, 2, weight(1))), piece(("b", 1, 3, weight(2)))]},
}
TOKENS = {
    "<x>": {"source": "b", "force": True},
    "<y>": {"source": {"kind": "model_token", "model": "a", "token": "w3"}},
    "<new>": {"source": {"kind": "model_token", "model": "b", "token_id": 7}},
}
TOKENIZERS = {
    f"tokenizer, {name}": case("ties", PLAIN, more=more, density=1)
    for name, more in {
        "union": {"tokenizer_source": "union"},
        "base": {"tokenizer_source": "base"},
        "of a model": {"tokenizer": {"source": "b"}, "chat_template": "chatml"},
        "padded": {"tokenizer": {"pad_to_multiple_of": 16}},
        "with tokens": {"tokenizer": {"tokens": TOKENS}},
    }.items()
}
ADDED = (["<x>", "<y>"], ["<z>", "<x>"], [])
FAMILIES = {
    "llama": (small_models.llama, METHODS | SLICES, {}),
    "tied": (small_models.tied, METHODS | SLICES, {}),
    "gpt2": (small_models.gpt2, METHODS | SLICES, {}),
    "vision": (
        small_models.with_vision,
        METHODS | {"modules": case("linear", None, None, {"modules": PARTS})},
        {},
    ),
    "added": (small_models.llama, TOKENIZERS, {"added": ADDED}),
    "tied and added": (small_models.tied, TOKENIZERS, {"added": ADDED}),
}


def tensors(folder):
    found = {}
    for path in Path(folder).glob("*.safetensors"):
        found |= load_file(path)
    return found


def by_token(values, folder, order):
    """mergekit numbers the tokens that it adds in an order of its own."""
    ids = transformers.AutoTokenizer.from_pretrained(folder).get_vocab()
    assert ids.keys() == order.keys(), "the vocabularies differ"
    return values[
        [ids[token] for token in sorted(order, key=order.get)] + list(range(len(ids), len(values)))
    ]


def assert_alike_by_chance(ours, theirs, base):
    changes = [
        torch.cat([(it[name] - base[name]).flatten() for name in ours]) for it in (ours, theirs)
    ]
    for measure in (lambda it: (it != 0).float().mean(), lambda it: it.abs().mean(), torch.std):
        torch.testing.assert_close(*map(measure, changes), rtol=0.05, atol=0)


def compare(config, ours, theirs):
    Path("config.yml").write_text(yaml.safe_dump(config))
    done = subprocess.run(
        [AGGPLAN, "run", "config.yml", "-o", f"{ours}/"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    kind = transformers.AutoConfig.from_pretrained(ours).architectures[0]
    model, report = getattr(transformers, kind).from_pretrained(ours, output_loading_info=True)
    assert not any(report.values()), report
    model.generate(torch.tensor([[1, 5]]), max_new_tokens=2, pad_token_id=0)

    parsed = MergeConfiguration.model_validate(copy.deepcopy(config))
    run_merge(parsed, theirs, MergeOptions(quiet=True, write_model_card=False, random_seed=0))
    found, expected = tensors(ours), tensors(theirs)
    # mergekit also stores a head that is tied.
    assert expected.keys() - found.keys() <= {"lm_head.weight"}, expected.keys() - found.keys()
    if config["merge_method"] in RANDOM and config["models"] is WEIGHTED:
        return assert_alike_by_chance(found, expected, tensors("base"))
    order = transformers.AutoTokenizer.from_pretrained(ours).get_vocab()
    for name, values in found.items():
        wanted = expected[name]
        if "embed_tokens" in name or "lm_head" in name:
            wanted = by_token(wanted, theirs, order)
        if config["merge_method"] == "arcee_fusion":
            # mergekit's scores are f32, so a few near the threshold fall on its other side.
            assert (values != wanted).sum() <= max(2, values.numel() // 200), name
            continue
        tolerance = 1e-5 if values.dtype == torch.float32 else 2**-7
        torch.testing.assert_close(
            values, wanted, rtol=tolerance, atol=2e-6, msg=lambda text, name=name: f"{name}: {text}"
        )


def failures_of(family, words):
    make, cases, options = FAMILIES[family]
    wanted = [it for it in cases if any(word in f"{family}: {it}" for word in words or [""])]
    failures = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        small_models.write_family(make, Path(folder), **options)
        for number, name in enumerate(wanted):
            try:
                compare(cases[name], f"ours{number}", f"theirs{number}")
            except Exception as failure:
                failures += 1
                print(f"{family}: {name}: {' '.join(repr(failure).split())[:400]}", flush=True)
    print(f"{family}: {len(wanted)} compared, of which {failures} differ", flush=True)
    return failures


def main(words):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # mergekit remembers a model by its name, so each family has a process of its own.
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        return sum(pool.apply(failures_of, (family, words)) for family in FAMILIES) > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
