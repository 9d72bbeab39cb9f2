"""Models that need kernel libraries, complex numbers, transforms and solves."""

import torch
import torch.nn.functional as F
from torch.export import Dim

from support.cases import Case, Fn, case


@torch.library.custom_op("tests::less_by", mutates_args=())
def less_by(x: torch.Tensor, amount: float) -> torch.Tensor:
    return x - amount


less_by.register_fake(lambda x, amount: torch.empty_like(x))


@case
def detection():
    """torchvision's operators, and a C shim of its own."""
    from torchvision.ops import nms, roi_align

    def forward(s, features, corners):
        boxes = torch.cat([corners[:, :2].abs(), corners[:, :2].abs() + 6], 1)
        keep = nms(boxes, corners[:, 2], 0.6)
        return less_by(roi_align(features, F.pad(boxes, (1, 0))[keep], 2, 1.0, 2), 0.5) * 2, keep

    shim = "AOTITorchError aoti_torch_cpu_less_by(AtenTensorHandle x, double amount, AtenTensorHandle* result)"
    configs = {"aot_inductor.custom_ops_to_c_shims": {torch.ops.tests.less_by.default: [shim]}}
    return Case(Fn(forward), (torch.randn(1, 3, 16, 16), torch.randn(12, 3) * 3), configs=configs)


@case
def borrowing():
    """Generated code works in place on the results of two operators, whose kernels return memory that is not theirs."""
    for name in "same", "cached":
        operator = torch.library.custom_op(
            f"tests::{name}", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        operator.register_fake(lambda x: torch.empty_like(x))

    def forward(s, x):
        return torch.ops.tests.same(x) * 2 + 1, torch.ops.tests.same(s.w) * 3, torch.ops.tests.cached(s.w + 1) * 5

    return Case(Fn(forward, w=torch.nn.Parameter(torch.randn(64))), (torch.randn(64),))


@case
def sound_and_stress():
    """A log-mel front end as Whisper's, the stress of a periodic cell, and complex arithmetic with a dynamic size."""

    def forward(s, audio, cell, positions):
        spectrum = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
        mel = (s.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        fractions = positions @ torch.linalg.inv(cell)
        virial = torch.linalg.solve(cell, positions.T) @ fractions.sin()
        waves = (2j * fractions).exp()
        factors = (waves.conj() / (waves + 3)).reshape(1, -1).expand(2, -1).sum(0)
        return (
            (torch.maximum(mel, mel.max() - 8) + 4) / 4, virial / torch.linalg.det(cell).abs(),
            torch.fft.irfft(factors, 7), F.pad(waves, (1, 0), value=2).cumprod(1).imag + 1,
        )  # fmt: skip

    args = torch.randn(3200), torch.randn(3, 3) + 4 * torch.eye(3), torch.randn(6, 3)
    return Case(Fn(forward, filters=torch.rand(80, 201)), args, dynamic=(None, None, {0: Dim("atoms", min=4)}))
