"""Packages from slimtensor.export()."""

import torch
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 16), nn.Linear(16, 50, bias=False)
        self.head.weight = self.embed.weight
        self.narrow = nn.Linear(1, 8, bias=False)
        self.register_buffer("count", torch.zeros(16))
        self.register_buffer("shift", torch.randn(16))

    def forward(self, scale, batch, past, eights, image, pair, total, *, mode):
        x = self.embed(batch["ids"]) + self.shift
        self.count.add_(x.sum(0))
        total.add_(1)
        return {
            "logits": self.head(x) * scale,
            "past": torch.cat([past, x[:, :4]]).softmax(0),
            "rows": (eights.reshape(-1, 8).sum(1), self.narrow(batch["column"])),
            "image": (image * 2).contiguous(),
            "second": pair[1] + pair.reshape(-1, 2)[:, 0].sum() + self.count.sum(),
        }


@case
def everything():
    n, free = Dim("n"), Dim.DYNAMIC
    batch = {"ids": torch.tensor([1, 5, 7, 9]), "column": torch.randn(4, 1)}
    image = torch.randn(2, 3, 8, 10).permute(0, 2, 3, 1)
    args = 2.0, batch, torch.randn(7, 4), torch.randn(32), image, torch.randn(6), torch.zeros(3)
    dynamic = {
        "scale": None,
        "batch": {"ids": {0: n}, "column": {0: n}},
        "past": {0: Dim("past", min=0, max=99)},
        "eights": {0: 8 * Dim("k", min=1, max=100)},
        "image": {1: free, 2: free},
        "pair": {0: Dim.AUTO},
        "total": None,
        "mode": None,
    }
    record = {"dynamic_shapes": dynamic, "metadata": {"cutoff": 5.5, "a key": "=\n% é"}}
    return Case(Everything().eval(), args, {"mode": "fast"}, record=record)


class Residual(nn.Module):
    """Each of export()'s passes has work here. Nothing reads `spare`, and the head's bias is tiny."""

    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, size, *rest, **options):
            convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *rest)

        self.stem = unit(3, 32, 3, nn.SiLU(), bias=False)
        self.block = nn.Sequential(unit(32, 32, 3, nn.ReLU6(), groups=32), unit(32, 32, 3, nn.ReLU()), unit(32, 32, 1))
        self.head, self.spare = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 3)), nn.Linear(9, 9)
        for part in self.modules():
            if isinstance(part, nn.BatchNorm2d):
                for values in part.weight, part.bias, part.running_mean, part.running_var:
                    values.data.uniform_(0.5, 1.5)

    def forward(self, image):
        x = self.stem(image)
        x = (self.block(x) + x).relu()
        return self.head(x.mean((2, 3))), x.contiguous().view(x.shape[0], -1)


@case
def fused():
    record = {"dynamic_shapes": {"image": {0: Dim("batch", min=1, max=64)}}}
    return Case(Residual().eval(), (torch.randn(2, 3, 12, 12),), record=record)


@case
def reused_products():
    """Later buffers have as many elements as the folded weights before them, so Inductor reuses those: for a kernel's
    result, for a shim's, and for an output. One layer serves twice, and one adds a residual."""

    def unit(inputs, outputs):
        made = nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))
        made[1].running_var.uniform_(0.5, 1.5)
        return made

    def forward(s, x):
        y = s.first(s.first(x).relu()).relu()
        y = nn.functional.normalize(s.narrow(s.second(y) + x), dim=1)
        return y, s.head(y.mean((2, 3))), s.wide(y).amax(1).reshape(-1)[: 16 * 24] * 2

    members = {"first": unit(32, 32), "second": unit(32, 32), "narrow": unit(32, 16), "wide": unit(16, 24)}
    return Case(Fn(forward, **members, head=nn.Linear(16, 16 * 32)), (torch.randn(1, 32, 32, 32),), record={})


@case
def awkward():
    """Right, though it samples, has ties and signs, ties its sizes by a guard, and has a sliced example."""

    def forward(s, x, past, mask, sliced, odds, square):
        n = past.shape[0] + x.shape[0]
        mask = nn.functional.pad(mask, (0, n - mask.shape[0])) if n > mask.shape[0] else mask
        mask = mask[:n] if n < mask.shape[0] else mask
        joined = torch.cat([past, x]) * mask[torch.arange(n)]
        vectors = torch.linalg.eigh(square @ square.T)[1]
        return joined, sliced.mean(1), torch.multinomial(odds.abs(), 1).unbind(), (odds * 0).topk(1), vectors

    args = (
        torch.ones(5),
        torch.ones(7),
        torch.ones(12),
        torch.randn(4, 32)[:, :16],
        torch.ones(32, 2),
        torch.randn(3, 3),
    )
    sizes = {0: Dim("tokens", min=1, max=64)}, {0: Dim("past", min=0, max=64)}, {0: Dim.DYNAMIC}
    dynamic = (*sizes, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, None, None)
    return Case(Fn(forward), args, record={"dynamic_shapes": (dynamic,)})


@case
def writer_and_reader():
    shared = Fn(None, linear=nn.Linear(64, 64), memory=torch.zeros(5, 64)[1:])

    def write(s, x):
        return s.shared.memory.add_(s.shared.linear(x)).sum()

    def read(s, x):
        return s.shared.linear(x) @ s.shared.memory.T

    return {
        "write": Case(Fn(write, shared=shared), (torch.randn(4, 64),), record={}),
        "read": Case(Fn(read, shared=shared), (torch.randn(3, 64),), dynamic=({0: Dim("n", min=1)},), record={}),
    }


@case
def large_pair():
    """Two programs share a weight that is large enough to be mapped, and state that is too."""
    shared = Fn(None, table=nn.Embedding(2100, 1024), total=torch.zeros(16, 1024))
    forwards = {
        "add": lambda s, ids: s.shared.total.add_(s.shared.table(ids).sum(0)).sum(0),
        "read": lambda s, ids: s.shared.table(ids) + s.shared.total[:2],
    }
    return {name: Case(Fn(f, shared=shared), (torch.tensor([1, 2099]),), record={}) for name, f in forwards.items()}


@case
def int4():
    codes = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (128, 64), dtype=torch.int32), 1)
    scales = torch.rand(2, 128, 2).bfloat16() / 8

    def forward(s, x):
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x.bfloat16(), s.w, 32, s.scales).float()

    return Case(
        Fn(forward, w=codes, scales=scales), (torch.randn(4, 64) / 8,), record={"inductor_configs": {"freezing": True}}
    )


@case
def quantized():
    from support.cases import precision

    example = precision.quantized()
    return Case(example.module, example.args, record={"inductor_configs": example.configs})


@case
def viewed_images():
    """Convolutions of views that have dimensions of size 1, and of sequences."""

    def forward(s, x):
        tokens = s.linear(x)
        images = tokens.mT.unsqueeze(3), tokens[0].view(2, 3, 20).permute(2, 0, 1)[None], (tokens.mT + 1).unsqueeze(2)
        return *(s.conv(image) * 2 for image in images), s.lines(tokens.mT) * 2

    lines = nn.Sequential(nn.Conv1d(20, 16, 3, padding=1), nn.GELU(), nn.Conv1d(16, 16, 3, 2, 1), nn.ReLU())
    model = Fn(forward, linear=nn.Linear(20, 20), conv=nn.Conv2d(20, 8, 3, padding=1), lines=lines)
    return Case(model, (torch.randn(1, 6, 20),), record={})


@case
def pooled_fork():
    """As in ResNet-50's first block, one image is pooled and then goes two ways."""

    def forward(s, x):
        pooled = nn.functional.max_pool2d(s.stem(x).relu(), 3, 2, 1)
        return (s.left(pooled) + s.right(pooled)).relu()

    model = Fn(forward, stem=nn.Conv2d(3, 16, 3, padding=1), left=nn.Conv2d(16, 32, 1), right=nn.Conv2d(16, 32, 1))
    return Case(model, (torch.randn(1, 3, 12, 12),), record={})


@case
def fragile():
    """It changes its state and may then fail, by an index or a division. Its past may be empty."""

    def forward(s, x, ids, a, b, past):
        seen = s.seen.add_(s.table[ids].sum(0) + s.head(s.total.add_(x.sum(0))))
        quotients = [torch.div(a.to(dtype), b.to(dtype), rounding_mode="trunc") for dtype in (a.dtype, torch.int32)]
        return seen.clone(), *quotients, a.sum() // b[0], torch.cat([past, x])

    state = {"total": torch.zeros(16), "seen": torch.zeros(16)}
    module = Fn(forward, **state, table=nn.Parameter(torch.randn(10, 16)), head=nn.Linear(16, 16))
    args = torch.ones(4, 16), torch.tensor([1, 2]), torch.arange(50) - 20, torch.arange(1, 51), torch.randn(3, 16)
    return Case(module, args, record={"dynamic_shapes": ((None, None, None, None, {0: Dim("past", min=0)}),)})


@case
def fragile_pair():
    shared = Fn(None, total=torch.zeros(16), table=torch.randn(10, 16))
    forwards = {
        "add": (lambda s, ids: s.shared.total.add_(s.shared.table[ids].sum(0)).clone(), torch.tensor([1, 2])),
        "read": (lambda s, x: x + s.shared.total, torch.ones(4, 16)),
    }
    return {name: Case(Fn(forward, shared=shared), (x,), record={}) for name, (forward, x) in forwards.items()}


@case
def pictures():
    """From bytes to bytes and to a mask; an image that comes channels-last and is pooled; a draw of a dynamic size; and
    results under names."""

    def forward(s, image, pixels, mean):
        levels = s.filter(image.float() / 255)
        drawn = mean + torch.randn(mean.shape, generator=None, device=mean.device, dtype=mean.dtype)
        pooled = s.body(pixels.permute(0, 3, 1, 2))
        named = {"bytes": (levels * 255).to(torch.uint8), "mask": levels > 0.5, "drawn": drawn}
        return named | {"logits": s.head(pooled), "boxes": s.boxes(pooled), "gram": (s.left @ pooled.T).T}

    members = {
        "filter": nn.Sequential(nn.Conv2d(3, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 3, 3, 1, 1), nn.Sigmoid()),
        "body": nn.Sequential(
            nn.Conv2d(32, 64, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, groups=2),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        ),
    }  # fmt: skip
    module = Fn(
        forward, **members, head=nn.Linear(64, 16), boxes=nn.Linear(64, 4), left=nn.Parameter(torch.randn(32, 64))
    )
    args = (
        torch.randint(256, (1, 3, 256, 256), dtype=torch.uint8),
        torch.randn(2, 16, 16, 32),
        torch.zeros(1, 4, 16, 12),
    )
    return Case(module, args, record={"dynamic_shapes": ((None, None, {2: Dim.AUTO, 3: Dim.AUTO}),)})


@case
def unasserted():
    """A Python operator with a column-major result, in code that asserts no layout."""
    from support.cases import packaging

    example = packaging.custom()
    record = {"dynamic_shapes": (example.dynamic,), "inductor_configs": {"size_asserts": False}, "check": False}
    return Case(example.module, example.args, record=record)
