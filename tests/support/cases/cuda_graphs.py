"""CUDA models that a graph must take care with, or cannot replay."""

import torch
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case


@case
def step():
    """A product, state, a large changed input, and results that share memory.

    The count has many elements, as torch may compile a buffer of one as a constant.
    """

    def forward(s, x, cache):
        y = s.linear(x) * (s.scale + 1).sqrt() + s.count
        s.count.add_(1)
        cache.index_put_((s.row,), y.sum(0, keepdim=True), accumulate=True)
        return y, y[:, :3], cache[:2, :3]

    members = {"linear": nn.Linear(8, 16), "scale": nn.Parameter(torch.rand(16))}
    return Case(
        Fn(forward, count=torch.zeros(16), row=torch.ones(1, dtype=torch.int64), **members),
        (torch.randn(4, 8), torch.zeros(4096, 16)),
        dynamic=({0: Dim("rows", min=1, max=64)}, None),
        device="cuda",
    )


@case
def noisy():
    return Case(Fn(lambda s, x: x + torch.rand_like(x)), (torch.zeros(8),), device="cuda")


@case
def counting():
    return Case(Fn(lambda s, x: x.nonzero()), (torch.tensor([0.0, 1, 0, 1]),), device="cuda")


@torch.library.custom_op("tests::tally", mutates_args=("x",))
def tally(x: torch.Tensor) -> None:
    x += 1


@case
def calling_python():
    def forward(s, x):
        y = x * 2
        tally(y)
        return y

    return Case(Fn(forward), (torch.ones(4),), device="cuda")
