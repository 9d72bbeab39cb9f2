"""Each way of packaging weights, and operators that the package leaves to the runtime."""

import torch
from torch import nn
from torch.export import Dim

from support.cases import Case, Fn, case


def weighted(inputs=16, **options):
    def forward(s, x):
        return s.m(x) * s.scale

    layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 12))
    configs = {f"aot_inductor.{name}": value for name, value in options.items()}
    return Case(Fn(forward, m=layers, scale=torch.randn(8, 12)), (torch.randn(8, inputs),), configs=configs)


@case
def embedded():
    return weighted(link_libtorch=False)


@case
def appended():
    return weighted(force_mmap_weights=True)


@case
def blob():
    return weighted(package_constants_in_so=False, package_constants_on_disk_format="binary_blob")


@case
def pickled():
    if torch.__version__.startswith("2.9."):
        return weighted(package_constants_in_so=False, package_constants_on_disk=True)
    return weighted(package_constants_in_so=False, package_constants_on_disk_format="pickle_weights")


@case
def two_models():
    return {"first": weighted(16), "second": weighted(6)}


@case
def folded():
    model = Fn(lambda s, x: x @ (s.a @ s.b).relu(), a=torch.randn(8, 6), b=torch.randn(6, 4))
    return Case(model, (torch.randn(2, 8),), configs={"aot_inductor.use_runtime_constant_folding": True})


@case
def frozen():
    layers = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 36, 16))
    return Case(Fn(lambda s, x: s.m(x), m=layers), (torch.randn(2, 3, 8, 8),), configs={"freezing": True})


@torch.library.custom_op("tests::mix", mutates_args=())
def mix(parts: list[torch.Tensor], bias: torch.Tensor | None, rows: int, scale: float, *, how: str) -> torch.Tensor:
    return (sum(parts) * scale + rows).t().contiguous().t()


@mix.register_fake
def _(parts, bias, rows, scale, *, how):
    return parts[0].new_empty(parts[0].shape[::-1]).t()


@torch.library.custom_op("tests::bump", mutates_args=("counter",))
def bump(counter: torch.Tensor, step: int) -> None:
    counter += step


@case
def custom():
    """A result that is column-major, a size as an argument, an operator that writes, and a shim in Python."""

    def forward(s, x, counter):
        bump(counter, 2)
        values, indices = x.mode(1)
        mixed = mix([x.sin(), x], None, x.shape[0], 2.5, how="sum")
        return mixed.square(), values + indices, torch.gcd(counter, counter * 0 + 4) * 2

    args = torch.randn(5, 4), torch.zeros(3, dtype=torch.int64)
    return Case(Fn(forward), args, dynamic=({0: Dim("rows", min=5)}, None))


@case
def spectral():
    def forward(s, x, labels):
        square = x @ x.mT + torch.eye(4)
        spectrum = torch.fft.rfft2(x.transpose(0, 1))
        return (
            torch.fft.irfft2(spectrum) + 1, torch.view_as_real(torch.fft.fft(spectrum, dim=0)) + 1,
            torch.linalg.inv(square) + 1, torch.linalg.cholesky(square) + 1, torch.linalg.eigvalsh(square),
            torch.linalg.solve(square, x) + 1, torch.linalg.slogdet(square)[1], torch.linalg.svdvals(x),
            x.median(2).values, x.median(), torch.unique(labels),
        )  # fmt: skip

    return Case(Fn(forward), (torch.randn(3, 4, 8), torch.tensor([3, 1, 3, 0])))


@case
def unrecorded_transforms():
    """As from torch 2.12 or earlier."""
    real, fft = torch.view_as_real, torch.fft
    forwards = {
        "agreed": lambda _, x: (real(fft.rfft(x)) + 1, real(fft.fft(fft.rfft2(x), dim=0)) + 1),
        "real": lambda _, x: real(fft.rfft(x, dim=0)) + 1,
        "unordered": lambda _, x: fft.irfftn(torch.view_as_complex(x), dim=(1, 0)) + 1,
    }
    return {name: Case(Fn(f), (torch.randn(3, 4, 2),), configs={"size_asserts": False}) for name, f in forwards.items()}
