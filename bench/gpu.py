"""python -m bench.gpu: the CUDA benchmarks, beside torch and CuPy in the same run. It needs a real GPU."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

import slimtensor as st

ROUNDS = 7
SECONDS_PER_ROUND = 0.02


class Benchmark(NamedTuple):
    name: str
    contenders: Mapping[str, Callable[[], object]]  # by library; all queue their work on the default stream
    bytes_moved: int = 0  # read and written, to compare with the device's memcpy


def seconds_per_call(action: Callable[[], object], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        action()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The median of interleaved rounds."""
    warm = {name: min(seconds_per_call(action, 3) for _ in range(2)) for name, action in contenders.items()}
    calls = {name: max(3, int(SECONDS_PER_ROUND / seconds)) for name, seconds in warm.items()}
    rounds = [{name: seconds_per_call(run, calls[name]) for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def copy_benchmark(name: str, dst: Any, src: Any) -> Benchmark:
    import cupy

    ours, theirs = (st.asarray(dst), st.asarray(src)), (cupy.from_dlpack(dst), cupy.from_dlpack(src))
    contenders = {
        "slimtensor": lambda: ours[0].copy_(ours[1]),
        "torch": lambda: dst.copy_(src),
        "cupy": lambda: cupy.copyto(*theirs, casting="unsafe"),
    }
    return Benchmark(name, contenders, dst.nbytes + src.nbytes)


def model_benchmark() -> Benchmark:
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.GELU())]
    x = torch.randn(64, 512, device="cuda")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        program = torch.export.export(torch.nn.Sequential(*layers).cuda().eval(), (x,))
        path = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/mlp.pt2")
        ours, theirs, tensor = st.load(path), torch._inductor.aoti_load_package(path), st.asarray(x)
    torch.testing.assert_close(ours(x), theirs(x), rtol=1e-3, atol=1e-3)
    return Benchmark("model call, 4 layers", {"slimtensor": lambda: ours(tensor), "torch": lambda: theirs(x)})


def benchmarks() -> Iterator[Benchmark]:
    """The first is the memcpy that sets the ceiling."""
    import cupy

    from bench import gpu_ops

    src = torch.randn(8192, 8192, device="cuda")
    dst = torch.empty_like(src)
    yield copy_benchmark("contiguous copy, 256 MiB", dst, src)
    yield copy_benchmark("copy of half of each row", dst[:, :4096], src[:, 4096:])
    yield copy_benchmark("transposed copy", dst, src.t())
    yield copy_benchmark("float32 to float16", dst.half(), src)
    yield copy_benchmark("float32 to int32", dst.int(), src)
    allocate = {
        "slimtensor": lambda: st.empty(1 << 18, device="cuda"),
        "torch": lambda: torch.empty(1 << 18, device="cuda"),
        "cupy": lambda: cupy.empty(1 << 18, "f"),
    }
    yield Benchmark("allocate and free, from Python", allocate)
    one = src[0, 0]
    yield Benchmark("item", {"slimtensor": st.asarray(one).item, "torch": one.item, "cupy": cupy.asarray(one).item})
    yield model_benchmark()
    yield from gpu_ops.benchmarks()


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("these benchmarks need a real GPU: the simulator's times mean nothing")
    print("| Benchmark | slimtensor, µs | Speed-up on torch | On CuPy | Share of memcpy |\n|---|---|---|---|---|")
    ceiling = 0.0
    for benchmark in benchmarks():
        times = measure(benchmark.contenders)
        ours = times["slimtensor"]
        ceiling = ceiling or benchmark.bytes_moved / min(times.values())
        ratios = [f"{times[peer] / ours:.2f}×" if peer in times else "" for peer in ("torch", "cupy")]
        share = f"{benchmark.bytes_moved / ours / ceiling:.0%}" if benchmark.bytes_moved else ""
        print("", benchmark.name, f"{ours * 1e6:.1f}", *ratios, share, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
