"""Models whose weights are held in other ways than they were exported."""

import torch
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case


@case
def tied():
    """Large enough to be mapped. Kernels read `embedding` too; the others are only multiplied, `down` untransposed."""

    def forward(s, ids):
        x = s.embedding(ids)
        return (x + s.up(x).relu() @ s.down) @ s.embedding.weight.T

    module = Fn(
        forward,
        embedding=nn.Embedding(1003, 500),
        up=nn.Linear(500, 2001),
        down=nn.Parameter(torch.randn(2001, 500) / 45),
    )
    for weight in module.parameters():  # as in a checkpoint that was published in bfloat16
        weight.data = weight.data.bfloat16().float()
    return Case(module, (torch.arange(5),), dynamic=({0: Dim("tokens", min=1, max=1000)},))


@case
def separable():
    """Depthwise layers after a stem, between pointwise ones with a residual, before a gate, and where a result that
    would pass between them is needed elsewhere. Then a concatenation, and attention whose mask hides nothing."""

    def unit(inputs, outputs, size=1, stride=1, groups=1, activation=nn.ReLU6):
        made = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
        made[1].running_var.uniform_(0.2, 0.4)
        made[1].bias.data.normal_(0, 0.3)
        return nn.Sequential(*made, activation())

    def block(inputs, wide, outputs, size, stride, activation=nn.ReLU6):
        middle = unit(inputs, wide, activation=activation), unit(wide, wide, size, stride, wide, activation)
        return nn.Sequential(*middle, unit(wide, outputs, activation=nn.Identity))

    def forward(s, image):
        x = s.stem(image)
        x = s.shrink(x + s.residual(x))
        gated = s.gated[:2](x)
        tapped = s.tapped[0](x)
        x = s.mix(torch.cat([s.gated[2](gated * gated.mean((2, 3), True)), s.tapped[1:](tapped)[:, :8] + 1], 1))
        tokens = x.flatten(2).mT.contiguous()[:, None]
        mask = (torch.arange(tokens.shape[2]) >= 0).expand(tokens.shape[2], -1)
        return x, tapped, nn.functional.scaled_dot_product_attention(tokens * 2, tokens, tokens, mask)

    module = Fn(
        forward,
        stem=nn.Sequential(unit(3, 32, 3, 2), unit(32, 32, 3, 1, 32), unit(32, 24, activation=nn.Identity)),
        residual=block(24, 600, 24, 3, 1),
        shrink=block(24, 72, 40, 5, 2, nn.SiLU),
        gated=block(40, 48, 16, 3, 1),
        tapped=block(40, 48, 16, 3, 1),
        mix=unit(24, 64, 3),
    )
    record = {"dynamic_shapes": (({0: Dim("batch", min=1, max=8)},),)}
    return Case(module.eval(), (torch.randn(2, 3, 61, 45),), record=record)


@case
def shared_input():
    """Three layers share an input. Later ones get other values in its memory: from a kernel, and from a product."""

    def forward(s, x):
        y = x.sin()
        q, k, v = (layer(y) for layer in s.layers[:3])
        z = s.layers[3]((q * k + v).cos())
        for layer in s.layers[4:]:
            z = layer(z)
        return q, k, v, z

    layers = nn.ModuleList(nn.Linear(96, 96) for _ in range(8))
    return Case(Fn(forward, layers=layers), (torch.randn(5, 96),), dynamic=({0: Dim("rows", min=1, max=1000)},))


@case
def quantized():
    """Static int8 by torchao. Inductor adds the last layer's result into the second input."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    def forward(s, image, other):
        x = s.stem(image)
        return other + s.head(s.depthwise((s.block(x) + x).relu()).flatten(1))

    module = Fn(
        forward, stem=nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        block=nn.Conv2d(16, 16, 3, padding=1), depthwise=nn.Conv2d(16, 16, 3, groups=16), head=nn.Linear(64, 8),
    )  # fmt: skip
    args = (torch.randn(2, 3, 8, 8), torch.randn(2, 8) / 10)
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    with torch.no_grad():
        observed = prepare_pt2e(Case(module, args).export().module(), quantizer)
        observed(*args)
        return Case(convert_pt2e(observed), args, configs={"freezing": True})
