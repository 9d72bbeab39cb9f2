"""Stock packages whose code says less than a caller needs, or is of an unusual form."""

import torch
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case


def small_cnn():
    return nn.Sequential(nn.Conv2d(4, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 3, 1)).eval()


@case
def batches():
    """torch bounds the first batch below 16 and the second from 16, and a table bounds the third."""

    def forward(s, few, many, numbered):
        return s.m(few), s.m(many), s.m(numbered) + s.table[: numbered.shape[0]]

    args = tuple(torch.randn(n, 4, 8, 8) for n in (2, 20, 3))
    dynamic = {0: Dim("few", max=64)}, {0: Dim("many", max=64)}, {0: Dim("numbered", max=39)}
    configs = {"cpp.enable_kernel_profile": True}
    return Case(Fn(forward, m=small_cnn(), table=torch.randn(40, 3, 1, 1)), args, dynamic=dynamic, configs=configs)


@case
def second_row():
    """It reads a row of an input and one of a product. `cx` is read through a view that the runtime makes."""

    def forward(s, x, y, z):
        s.calls.add_(1)
        return x[1] - x[0], (y @ s.w)[-2] > 0, z + torch.rand_like(z), torch.view_as_real(torch.fft.fft(z) * s.cx[0])

    members = {"w": torch.randn(4, 4), "cx": torch.randn(2, 4, dtype=torch.complex64), "calls": torch.zeros(9)}
    args = torch.randn(3, 4), torch.randn(5, 4), torch.randn(6, 4)
    return Case(Fn(forward, **members), args, dynamic=tuple({0: Dim(name, min=2)} for name in "xyz"))


@case
def on_the_stack():
    layers = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    configs = {"aot_inductor.allow_stack_allocation": True, "aot_inductor.use_minimal_arrayref_interface": True}
    return Case(Fn(lambda s, x: s.m(x), m=layers), (torch.randn(4, 16),), configs=configs)


@case
def autotuned():
    layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    configs = {"freezing": True, "max_autotune": True, "max_autotune_gemm_backends": "CPP"}
    return Case(Fn(lambda s, x: s.m(x), m=layers), (torch.randn(8, 64),), configs=configs)


@case
def wide():
    """It has state, and 16 MiB of weights that are read in place."""

    def forward(s, x):
        y = s.b(s.a(x).relu())
        return y, s.total.add_(y.sum(0)).clone()

    a, b = nn.Linear(1024, 2048, bias=False), nn.Linear(2048, 1024, bias=False)
    return Case(Fn(forward, a=a, b=b, total=torch.zeros(1024)), (torch.randn(8, 1024),), dynamic=({0: Dim("n")},))
