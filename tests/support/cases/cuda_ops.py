"""CUDA models that call operators."""

import functools
import subprocess
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

from support.cases import Case, Fn, case
from support.helpers import nvcc


def fused(q, k, v):
    bias_free = torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, None, False)[0]
    halves = (x.half() for x in (q, k, v))
    return bias_free, torch.ops.aten._scaled_dot_product_flash_attention(*halves, is_causal=True)[0].float()


def plain(q, k, v):
    return F.scaled_dot_product_attention(q, k, v), F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case
def ordinary():
    members = {
        "stem": nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1, groups=16)),
        "up": nn.ConvTranspose1d(16, 16, 4, 2, 1),
        "qkv": nn.Linear(16, 48),
    }

    def model(attend):
        def forward(s, x, scores):
            tokens = s.up(s.stem(x).flatten(2)).mT
            full, causal = attend(*s.qkv(tokens).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4))
            return full @ causal.mT, *scores.sort(descending=True, stable=True), *(scores * 2).topk(3)

        return Fn(forward, **members)

    return Case(model(fused), (torch.randn(2, 3, 5, 6), torch.randn(2, 600)), device="cuda", reference=model(plain))


@case
def layers():
    """Nothing in it waits for the GPU."""
    from support import int4

    codes, scales = torch.randint(16, (16, 64)), torch.randn(2, 16, 2).bfloat16() / 30
    members = {
        "bag": nn.EmbeddingBag(9, 64),
        "linear": nn.Linear(64, 64),
        "words": int4.pack(codes, 4),
        "scales": scales,
        "weight": int4.dequantize(codes, scales).float(),
        "experts": torch.randn(2, 16, 16).bfloat16() / 4,
    }

    def quantized(s, x, ends):
        hidden = torch.ops.aten._weight_int4pack_mm(x, s.words, 32, s.scales)
        return torch._grouped_mm(hidden, s.experts.mT, ends)

    def by_hand(s, x, ends):
        hidden = (x.float() @ s.weight.T).bfloat16()
        return torch.cat([part @ s.experts[i].T for i, part in enumerate(hidden.tensor_split(ends[:1].long()))])

    def model(product):
        def forward(s, image, ids, offsets, ends):
            image = F.avg_pool2d(F.interpolate(image, (9, 9), mode="bicubic", antialias=True), 7, 1)
            turned = torch.view_as_real(torch.polar(image, image) * torch.polar(image, image + 1))
            return turned, product(s, s.linear(s.bag(ids, offsets)).bfloat16(), ends).float()

        return Fn(forward, **members)

    args = torch.randn(1, 2, 20, 20), torch.randint(9, (8,)), torch.tensor([0, 2, 7]), torch.tensor([1, 3]).int()
    return Case(model(quantized), args, device="cuda", reference=model(by_hand))


SHIM = """
#include <cstdint>
extern "C" {
int aoti_torch_clone(void*, void**);
int aoti_torch_get_data_ptr(void*, void**);
int aoti_torch_get_numel(void*, int64_t*);
int aoti_torch_get_current_cuda_stream(int, void**);
}
__global__ void triple(float* x) { x[threadIdx.x] *= 3; }
extern "C" int aoti_torch_cuda_tripled(void* x, void** out) {
  void *data, *stream;
  int64_t count;
  if (aoti_torch_clone(x, out) || aoti_torch_get_data_ptr(*out, &data) || aoti_torch_get_numel(x, &count) ||
      aoti_torch_get_current_cuda_stream(0, &stream)) return 1;
  triple<<<1, count, 0, cudaStream_t(stream)>>>(static_cast<float*>(data));
  return cudaGetLastError();
}
"""


@functools.cache
def tripled():
    """An operator, and an object file from nvcc with its shim."""
    operator = torch.library.custom_op(
        "tests::tripled", lambda x: x * 3, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_fake(torch.empty_like)
    folder = tempfile.TemporaryDirectory()
    command = [
        nvcc(),
        "-x",
        "cu",
        "-c",
        "-",
        "-arch=compute_80",
        "--compress-mode=none",
        "-Xcompiler=-fPIC",
        "-o",
        "shim.o",
    ]
    subprocess.run(command, input=SHIM, text=True, check=True, cwd=folder.name)
    return torch.ops.tests.tripled.default, folder


@case
def with_nvcc_object():
    operator, folder = tripled()
    shim = "AOTITorchError aoti_torch_cuda_tripled(AtenTensorHandle, AtenTensorHandle*)"
    configs = {
        "aot_inductor.custom_ops_to_c_shims": {operator: [shim]},
        "aot_inductor.custom_op_libs": [f"m {folder.name}/shim.o"],  # each follows a -l
    }
    return Case(Fn(lambda _, x: operator(x + 1)), (torch.randn(8),), configs=configs, device="cuda")
