"""A one-stage detector in the manner of the small YOLO models: split blocks, a pooling pyramid and a two-way neck."""

import torch
from torch import nn


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Split(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.steps = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for step in self.steps:
            parts.append(step(parts[-1]) + parts[-1] if self.residual else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        stages = [(16, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 1)]
        self.stem = unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(nn.Sequential(unit(a, b, 3, 2), Split(b, b, n, True)) for a, b, n in stages)
        self.squeeze, self.mix = unit(256, 128), unit(512, 256)
        self.up = nn.ModuleList([Split(384, 128, 1, False), Split(192, 64, 1, False)])
        self.shrink = nn.ModuleList([unit(64, 64, 3, 2), unit(128, 128, 3, 2)])
        self.down = nn.ModuleList([Split(192, 128, 1, False), Split(384, 256, 1, False)])
        self.heads = nn.ModuleList(
            nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, width, 1))
            for inputs in (64, 128, 256)
            for width in (64, classes)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.squeeze(levels[-1])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        maps = [self.mix(torch.cat(pooled, 1))]
        for block, level in zip(self.up, (levels[3], levels[2]), strict=True):
            maps.append(block(torch.cat([nn.functional.interpolate(maps[-1], scale_factor=2), level], 1)))
        found = [maps.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            found.append(block(torch.cat([shrink(found[-1]), maps.pop()], 1)))
        scores = [torch.cat([self.heads[2 * at](x), self.heads[2 * at + 1](x)], 1) for at, x in enumerate(found)]
        return torch.cat([each.flatten(2) for each in scores], 2)
