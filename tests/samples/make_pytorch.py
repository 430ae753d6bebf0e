"""Writes the samples that need PyTorch. The values are made up. Files that exist are left alone."""

import argparse
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).parent


def write(name, save):
    if not (HERE / name).exists():
        (HERE / name).parent.mkdir(exist_ok=True)
        save(HERE / name)


def saved(name, value, **options):
    write(f"pytorch/{name}", lambda it: torch.save(value, it, **options))


def deflated(path):
    with (
        zipfile.ZipFile(HERE / "pytorch/views.pt") as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(f"again/{name}", old.read(name))


def state(value):
    return OrderedDict(w=torch.full((2,), value))


count = torch.arange(24.0)
VIEWS = OrderedDict(
    whole=count,
    slice=count[5:8],
    transposed=count[:6].view(2, 3).T,
    channels_last=count[:8].view(1, 2, 2, 2).contiguous(memory_format=torch.channels_last),
    stepped=count.view(4, 6)[1::2, ::3],
    repeated=count[1:3].expand(2, 2),
    parameter=torch.nn.Parameter(torch.tensor([0.5, -2], dtype=torch.bfloat16)),
    steps=torch.tensor(7),
    mask=torch.tensor([True, False]),
    empty=torch.zeros(0, 3),
)
saved("views.pt", VIEWS)
saved("legacy.pt", VIEWS, _use_new_zipfile_serialization=False)
saved("protocol4.pt", VIEWS, _use_new_zipfile_serialization=False, pickle_protocol=4)
write("pytorch/deflated.pt", deflated)
saved(
    "training.pt",
    {
        "epoch": 3,
        "args": argparse.Namespace(rate=0.1),
        "best": np.float64(0.5),
        "state_dict": state(1.0),
        "state_dict_ema": state(2.0),
        "teacher": {"head": state(3.0), "name": "large"},
        "odd": {"w": torch.ones(2), "sparse": torch.eye(2).to_sparse()},
    },
)
saved("module.pt", torch.nn.Linear(1, 1))
embedding = count[:6].view(3, 2).clone()
saved("tied.pt", {"model.embed_tokens.weight": embedding, "lm_head.weight": embedding})
SCALED = {
    "up.weight": count[:8].view(4, 2).to(torch.float8_e4m3fn).T,
    "up.weight_scale": torch.tensor([[2.0], [0.5]], dtype=torch.bfloat16),
}
saved("float8.pt", SCALED)
write(
    "safetensors/float8.safetensors",
    lambda it: safetensors.torch.save_file({k: v.contiguous() for k, v in SCALED.items()}, it),
)
