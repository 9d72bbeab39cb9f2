"""ExecuTorch programs for the tests. cases.pte_export writes each group once, in a process of its own."""

import functools
import hashlib
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

from support.cases import CACHE, Case, Fn, machine

CONSTANTS = {"get_length": 128, "get_name": "tiny", "get_mix": (0.5, True), "get_table": torch.arange(6.0).view(2, 3)}


def pair():
    def forward(self, x, y):
        hidden = self.layers(x)
        return {"sum": hidden + y, "total": hidden.sum(-1)}

    layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    return Case(Fn(forward, layers=layers), (torch.randn(2, 8), torch.randn(2, 4)))


def accumulate():
    def forward(self, x):
        self.total.add_(x)
        return self.total * self.scale

    module = Fn(forward, total=torch.arange(6.0).view(2, 3), scale=nn.Parameter(torch.randn(3)))
    return Case(module, (torch.randn(2, 3),))


def dynamic():
    """Its first input is channels-last."""
    image = torch.randn(3, 4, 2, 5).contiguous(memory_format=torch.channels_last)
    batch = Dim("batch", min=2, max=16)
    module = Fn(lambda self, x, y: x.sum(1) * self.gain + y, gain=nn.Parameter(torch.randn(5)))
    return Case(module, (image, torch.randn(3, 1, 1)), dynamic=({0: batch}, {0: batch}))


def second():
    """It reads the second row of its first input, and the second column of its other."""
    dynamic = {0: Dim("rows", min=2, max=64)}, {1: Dim("columns", min=2, max=64)}
    return Case(Fn(lambda self, x, y: x[1] * 2 + y[:, 1]), (torch.randn(5, 4), torch.randn(4, 8)), dynamic=dynamic)


def mutate():
    """Changes its float16 input, and has an argument that is not a tensor."""
    return Case(Fn(lambda self, x, factor: x.add_(1) * factor), (torch.randn(4).half(), 3))


def method(make):
    """A fresh Case, with the weights that were exported."""
    torch.manual_seed(0)
    return make()


def place(group):
    sources = Path(__file__).read_bytes() + Path(__file__).with_name("pte_export.py").read_bytes()
    versions = machine() + importlib.metadata.version("executorch")
    return CACHE / f"pte-{hashlib.sha256(sources + versions.encode()).hexdigest()[:12]}" / group


@functools.cache
def folder(group):
    """Holds the files of the group "cpu" or "cuda"."""
    path = place(group)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        search_path = [p for p in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if "cudasim" not in p]
        environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(search_path)}
        command = [sys.executable, "-m", "support.cases.pte_export", group, path]
        subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)
    return path


def sample(name):
    return folder("cuda" if name.startswith("cuda") else "cpu") / name
