"""Copies and operators on a real GPU, beside torch and CuPy. All are called from Python, so sizes are large."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch

import slimtensor as st
from bench.gpu.timing import heading, measure, row
from slimtensor.abi import check, ffi, lib

aten = torch.ops.aten
HANDLE = ffi.typeof("AtenTensorHandle")


class Benchmark(NamedTuple):
    name: str
    contenders: Mapping[str, Callable[[], object]]  # by library; all queue their work on the default stream
    bytes_moved: int = 0  # read and written, to compare with the device's memcpy


def shim(name: str, *args: object) -> Callable[[], None]:
    """A call of aoti_torch_<name> with arguments as in C, converted once. It frees its results."""
    function = ffi.addressof(lib, f"aoti_torch_{name}")
    types = ffi.typeof(function).args
    owners: list[object] = []

    def convert(ctype: Any, value: object) -> object:
        if isinstance(value, torch.Tensor) and ctype is HANDLE:
            owners.append(tensor := st.asarray(value))
            return tensor.handle
        if isinstance(value, torch.Tensor | list):
            items = [convert(ctype.item, item) for item in (value if isinstance(value, list) else [value])]
            owners.append(ffi.new(ffi.getctype(ctype.item, "[]"), items))
            return owners[-1]
        return ffi.NULL if value is None else value

    values = [convert(ctype, value) for ctype, value in zip(types, args, strict=False)]
    slots = [ffi.new(ctype) for ctype in types[len(args) :]]
    results = [slot for slot in slots if ffi.typeof(slot).item is HANDLE]

    def call(_owners: object = owners) -> None:
        check(function(*values, *slots))
        for result in results:
            check(lib.aoti_torch_delete_tensor_object(result[0]))

    return call


def pair(label: str, ours: Callable[[], object], theirs: Any, *args: object, **kwargs: object) -> Benchmark:
    return Benchmark(label, {"slimtensor": ours, "torch": partial(theirs, *args, **kwargs)})


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def copy_benchmark(name: str, dst: Any, src: Any) -> Benchmark:
    ours, theirs = (st.asarray(dst), st.asarray(src)), (cupy.from_dlpack(dst), cupy.from_dlpack(src))
    contenders = {
        "slimtensor": lambda: ours[0].copy_(ours[1]),
        "torch": lambda: dst.copy_(src),
        "cupy": lambda: cupy.copyto(*theirs, casting="unsafe"),
    }
    return Benchmark(name, contenders, dst.nbytes + src.nbytes)


def copies() -> Iterator[Benchmark]:
    """The first is the memcpy that sets the ceiling."""
    src = torch.randn(8192, 8192, device="cuda")
    dst = torch.empty_like(src)
    yield copy_benchmark("contiguous copy, 256 MiB", dst, src)
    yield copy_benchmark("copy of half of each row", dst[:, :4096], src[:, 4096:])
    yield copy_benchmark("transposed copy", dst, src.t())
    yield copy_benchmark("float32 to float16", dst.half(), src)
    yield copy_benchmark("float32 to int32", dst.int(), src)


def products(dtype: torch.dtype) -> Iterator[Benchmark]:
    a, b, out = (randn(8, 1024, 1024, dtype=dtype) for _ in range(3))
    x, w, y, bias = a.flatten(0, 1), b[0].t(), out.flatten(0, 1), b[1, 0]
    yield pair(f"mm, {dtype}", shim("cuda_mm_out", y, x, w), torch.mm, x, w, out=y)
    yield pair(f"addmm, {dtype}", shim("cuda_addmm_out", y, bias, x, w, 1, 1), torch.addmm, bias, x, w, out=y)
    yield pair(f"bmm, {dtype}", shim("cuda_bmm_out", out, a, b), torch.bmm, a, b, out=out)
    yield pair(f"baddbmm, {dtype}", shim("cuda_baddbmm_out", out, bias, a, b, 1, 1), torch.baddbmm, bias, a, b, out=out)


def convolutions(dtype: torch.dtype, layout: torch.memory_format) -> Iterator[Benchmark]:
    x = randn(16, 128, 56, 56, dtype=dtype).contiguous(memory_format=layout)
    kinds = {"3x3": (3, 1, 1, False), "1x1": (1, 1, 1, False), "depthwise": (3, 1, 128, False)}
    for kind, (size, stride, groups, transposed) in {**kinds, "transposed": (4, 2, 1, True)}.items():
        w = randn(128, 128 // groups, size, size, dtype=dtype).contiguous(memory_format=layout)
        steps, padding = [stride] * 2, [(size - 1) // 2] * 2
        ours = shim("cuda_convolution", x, w, None, steps, 2, padding, 2, [1, 1], 2, transposed, [0, 0], 2, groups)
        args = (x, w, None, steps, padding, [1, 1], transposed, [0, 0], groups)
        yield pair(f"convolution {kind}, {dtype}, {layout}", ours, aten.convolution, *args)


def attentions() -> Iterator[Benchmark]:
    for label, queries, depth, causal in (
        ("", 2048, 64, False),
        (" causal", 2048, 128, True),
        (" decode", 1, 128, False),
    ):
        q, k, v = (randn(4, 16, rows, depth, dtype=torch.float16) for rows in (queries, 2048, 2048))
        for kind, args in ("flash", (0.0, causal, False)), ("cudnn", (None, False, 0.0, causal, False)):
            name = f"_scaled_dot_product_{kind}_attention"
            ours = shim(f"cuda_{name}", q, k, v, *args, None)
            yield pair(f"{kind} attention{label}, depth {depth}", ours, getattr(aten, name), q, k, v, *args)
    name = "_scaled_dot_product_efficient_attention"
    operands = (*(randn(4, 16, 1024, 64) for _ in range(3)), randn(4, 16, 1024, 1024), False, 0.0, False)
    yield pair(
        "efficient attention, float32, bias", shim(f"cuda_{name}", *operands, None), getattr(aten, name), *operands
    )


def experts() -> Iterator[Benchmark]:
    weights = randn(8, 4096, 2048, dtype=torch.bfloat16).mT
    for rows in 16, 8192:
        x, ends = randn(rows, 2048, dtype=torch.bfloat16), torch.arange(1, 9, device="cuda").int() * (rows // 8)
        ours = shim("cuda__grouped_mm", x, weights, ends, None, None)
        yield pair(f"grouped product of {rows} rows", ours, torch._grouped_mm, x, weights, ends)


def others() -> Iterator[Benchmark]:
    x, out = randn(64, 65536), randn(64, 65536)
    rows, index = (torch.randint(64, shape, device="cuda") for shape in [(64,), (64, 65536)])
    yield pair("sort", shim("cuda_sort", x, 1, False), torch.sort, x)
    short = x.view(-1, 1024)
    yield pair("stable sort, short", shim("cuda_sort_stable", short, [1], 1, False), torch.sort, short, stable=True)
    yield pair("topk", shim("cuda_topk", x, 50, 1, True, True), torch.topk, x, 50)
    yield pair("cumsum", shim("cuda_cumsum", x, 1, None), torch.cumsum, x, 1)
    yield pair("nonzero", shim("cuda_nonzero", x > 0), torch.nonzero, x > 0)
    yield pair("index", shim("cuda_index_Tensor", x, [rows], 1), aten.index, x, [rows])
    yield pair("index_put", shim("index_put_out", out, out, [rows], 1, x, True), out.index_put_, [rows], x, True)
    yield pair("scatter", shim("cuda_scatter_src_out", out, out, 0, index, x), out.scatter_, 0, index, x)
    yield pair("scatter a value", shim("cuda_scatter_value_out", out, out, 0, index, 1), out.scatter_, 0, index, 1)
    ours = shim("cuda_scatter_reduce_two_out", out, out, 0, index, x, b"amax", True)
    yield pair("scatter_reduce", ours, out.scatter_reduce_, 0, index, x, "amax")
    yield pair("rand", shim("cuda_rand", [1 << 22], 1, None, None, None, 0, None), torch.rand, 1 << 22, device="cuda")
    ours = shim("cuda_randint_low_out", index, 0, 64, list(index.shape), 2)
    yield pair("randint", ours, torch.randint, 0, 64, index.shape, out=index)


def benchmarks() -> Iterator[Benchmark]:
    yield from copies()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # as ours
        for dtype in torch.float32, torch.float16:
            yield from products(dtype)
            for layout in torch.contiguous_format, torch.channels_last:
                yield from convolutions(dtype, layout)
    yield from attentions()
    yield from experts()
    yield from others()


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("these benchmarks need a real GPU: the simulator's times mean nothing")
    heading("Benchmark", "slimtensor, µs", "Speed-up on torch", "On CuPy", "Share of memcpy")
    ceiling = 0.0
    for benchmark in benchmarks():
        times = measure(benchmark.contenders, torch.cuda.synchronize)
        ours = times["slimtensor"]
        ceiling = ceiling or benchmark.bytes_moved / min(times.values())
        ratios = [f"{times[peer] / ours:.2f}×" if peer in times else "" for peer in ("torch", "cupy")]
        share = f"{benchmark.bytes_moved / ours / ceiling:.0%}" if benchmark.bytes_moved else ""
        row(benchmark.name, f"{ours * 1e6:.1f}", *ratios, share)


if __name__ == "__main__":
    main()
