"""Many small networks that are drawn at random, in one package. Their sizes often collide, so buffers get reused."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case

ACTIVATIONS = [
    F.relu, F.relu6, F.silu, F.gelu, F.hardswish, F.hardsigmoid, torch.tanh, torch.sigmoid, F.elu,
    lambda x: F.gelu(x, approximate="tanh"), lambda x: F.leaky_relu(x, 0.37), lambda x: x.clamp(-0.3, 1.7),
    lambda x: x.clamp(min=0.01), lambda x: x * (1.702 * x).sigmoid(), lambda x: torch.where(x > 0, x, 0.1 * x),
]  # fmt: skip
# Each shows a constant far too small for any tolerance.
FLOORS = [
    lambda x: x.clamp(min=1e-10).log10(), lambda x: (x.relu() + 1e-30).log10(), lambda x: x.clamp(1e-20, 6).log10(),
    lambda x: F.leaky_relu(x, 1e-12).abs().log10(), lambda x: ((x * 90).sigmoid() + 1e-12).log10(),
]  # fmt: skip
VIEWS = [
    lambda x: x.transpose(2, 3), lambda x: x.flip(1), lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    lambda x: x.contiguous(memory_format=torch.channels_last), lambda x: F.channel_shuffle(x, 2),
    lambda x: x[:, :, 1:],
    lambda x: x.unfold(3, 2, 1).sum(4), lambda x: x[:, :, 1:].unfold(2, 2, 1).amax(4), lambda x: x.contiguous(),
]  # fmt: skip
REDUCTIONS = [
    lambda x: F.normalize(x, dim=1), lambda x: x - x.mean((2, 3), keepdim=True), lambda x: x.softmax(1) * 4,
    lambda x: F.max_pool2d(x, 3, 1, 1), lambda x: x * F.adaptive_avg_pool2d(x, 1).sigmoid(), lambda x: x.cumsum(2) / 4,
]  # fmt: skip


def strided(x):
    """A convolution's result, as it lies in memory in eager mode."""
    return x.as_strided((x.shape[0], 3, 5), (x.stride(0), 7, 2), 1)


class Network(nn.Module):
    def __init__(self, draw, channels):
        super().__init__()
        self.layers, self.steps = nn.ModuleList(), []
        for _ in range(draw.randint(2, 3)):
            channels = self._block(draw, channels)
        self._add(nn.Conv2d(channels, 8, 1))
        self._add(nn.BatchNorm2d(8) if draw.random() < 0.5 else nn.Identity())
        self.steps.append(draw.choice([*FLOORS, strided, strided, lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1)]))

    def _add(self, layer, use=lambda layer, x: layer(x)):
        self.layers.append(layer)
        self.steps.append(lambda x: use(layer, x))

    def _block(self, draw, channels):
        outputs, size, activation = draw.choice([4, 8, 16]), draw.choice([1, 1, 3]), draw.choice(ACTIVATIONS)
        kind = draw.choice(["plain", "plain", "residual", "residual", "linear", "sequence"])
        outputs = channels if kind == "residual" else outputs
        groups = draw.choice([1, 1, 2, channels]) if outputs == channels else 1
        norm = draw.choice([nn.BatchNorm2d, nn.BatchNorm2d, nn.Identity, lambda n: nn.GroupNorm(2, n)])(outputs)
        unit = nn.Sequential(nn.Conv2d(channels, outputs, size, 1, size // 2, 1, groups, draw.random() < 0.5), norm)
        if kind == "linear":
            self._add(nn.Linear(channels, outputs), lambda f, x: activation(f(x.movedim(1, 3))).movedim(3, 1))
        elif kind == "sequence":
            line = nn.Conv1d(channels, outputs, size, padding=size // 2)
            self._add(line, lambda f, x: activation(f(x.flatten(2))).unflatten(2, x.shape[2:]))
        else:
            self._add(unit, lambda f, x: activation(f(x) + x if kind == "residual" else f(x)))
        self.steps += draw.sample([draw.choice(VIEWS), draw.choice(REDUCTIONS)], draw.randint(0, 2))
        return outputs

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def drawn(seed, count, batch):
    """Each takes one of three images, of which one comes channels-last and one has a dynamic batch."""
    draw = random.Random(seed)
    images = torch.randn(1, 16, 16, 16), torch.randn(1, 8, 8, 8), torch.randn(batch, 4, 8, 8)
    networks = nn.ModuleList(Network(draw, images[at % 3].shape[1]) for at in range(count))
    for name, values in networks.state_dict().items():
        if values.dim() == 1:
            values.uniform_(*(0.5, 1.5) if name.endswith(("weight", "var")) else (-0.5, 0.5))

    def forward(s, first, second, third):
        given = first, second.permute(0, 3, 1, 2), third
        return [network(given[at % 3]) for at, network in enumerate(s.networks)]

    dynamic = None, None, {0: Dim("batch", min=2, max=9)}
    return Case(Fn(forward, networks=networks), images, record={"dynamic_shapes": (dynamic,), "check": False})


@case
def random_networks():
    return drawn(0, 36, 3)


@case
def mobilenet():
    """A depthwise weight of 16 * 3 * 3 elements is reused as a later bias of 144."""
    import torchvision

    from support.differential import enlivened

    x = torch.randn(1, 3, 224, 224)
    return Case(enlivened(torchvision.models.mobilenet_v3_small(), x), (x,), record={})
