"""Models with random weights, for `make gpu-check`, which has no network. They are tiny where there is no GPU."""

from typing import Any

import torch
import torch.nn.functional as F
from support.cases import Case, Fn, case
from torch import nn


def sized(full: Any, tiny: Any) -> Any:
    return full if torch.cuda.is_available() else tiny


def placed(module: nn.Module, inputs: tuple[torch.Tensor, ...], device: str) -> Any:
    return Case(module.eval(), inputs, device=device, record={"cpu": "native"})


def make_bert(device: str, dtype: torch.dtype) -> Any:
    """BERT-base, on 128 tokens: a batch of 8 for the GPU, and of 1 for the CPU."""
    depth, width, heads, words, tokens = sized(
        (12, 768, 12, 30522, (8 if device == "cuda" else 1, 128)), (1, 32, 2, 64, (1, 8))
    )

    def layer() -> nn.Module:
        linear = {"qkv": nn.Linear(width, 3 * width), "out": nn.Linear(width, width)}
        mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        return nn.ModuleDict({**linear, "mlp": mlp, "first": nn.LayerNorm(width), "second": nn.LayerNorm(width)})

    def forward(s: Any, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        x = s.norm(s.words(ids) + s.places.weight)
        for each in s.layers:
            q, k, v = each.qkv(x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(q, k, v, mask[:, None, None]).transpose(1, 2).flatten(2)
            x = each.first(x + each.out(attended))
            x = each.second(x + each.mlp(x))
        return x

    embeddings = {"words": nn.Embedding(words, width), "places": nn.Embedding(tokens[1], width)}
    module = Fn(forward, layers=nn.ModuleList(layer() for _ in range(depth)), norm=nn.LayerNorm(width), **embeddings)
    return placed(module.to(dtype), (torch.randint(words, tokens), torch.rand(tokens) < 0.9), device)


def make_resnet(device: str) -> Any:
    """ResNet-50, on one image."""
    counts, width, side = sized(((3, 4, 6, 3), 64, 224), ((1,), 4, 16))

    def unit(channels: int, out: int, size: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(channels, out, size, stride, size // 2, bias=False), nn.BatchNorm2d(out)]

    layers, channels = [*unit(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(counts):
        for index in range(count):
            inner, stride = width << stage, 2 if stage and not index else 1
            narrow = [*unit(channels, inner, 1), nn.ReLU(), *unit(inner, inner, 3, stride), nn.ReLU()]
            branch = nn.Sequential(*narrow, *unit(inner, 4 * inner, 1))
            skip = nn.Identity() if index else nn.Sequential(*unit(channels, 4 * inner, 1, stride))
            layers.append(Fn(lambda s, x: (s.branch(x) + s.skip(x)).relu(), branch=branch, skip=skip))
            channels = 4 * inner
    body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return placed(body, (torch.randn(1, 3, side, side),), device)


@case
def bert() -> Any:
    return make_bert("cuda", torch.float16)


@case
def resnet50() -> Any:
    return make_resnet("cuda")


@case
def bert_cpu() -> Any:
    return make_bert("cpu", torch.float32)


@case
def resnet50_cpu() -> Any:
    return make_resnet("cpu")
