"""Whole models beside libtorch at its defaults, for `make gpu-check`.

python -m bench.gpu.models NAME times one on the GPU, with and without CUDA graphs; `cpu` times them all on the CPU,
from one thread to all cores. With no GPU it runs tiny models, and gives no time for the simulator.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import slimtensor as st
from bench.gpu import zoo
from bench.gpu.timing import heading, measure, row

TOLERANCE = 3e-2  # of the largest value: float16 and TF32 round differently in each runtime
Call = Callable[[], Sequence[Any]]


def require_agreement(name: str, call: Call, expected: Any) -> None:
    """A later call is compared, as it may run otherwise than the first."""
    result = [call()[0] for _ in range(3)][-1]
    found = (result.cpu().numpy() if isinstance(result, torch.Tensor) else np.asarray(result)).astype(np.float32)
    np.testing.assert_allclose(found, expected, 0, TOLERANCE * abs(expected).max(), equal_nan=False, err_msg=name)


def libtorch(path: object, single_threaded: bool = False) -> Any:
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", single_threaded, 1, -1)


def captured(call: Call) -> Call:
    """As torch's manual has it. Unlike slimtensor's graphs, it copies no input in and no result out."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()
    with torch.cuda.graph(graph, stream=side):
        results = call()
    return lambda _owner=call: graph.replay() or results  # type: ignore[misc]  # the model has the graph's weights


def on_gpu(name: str) -> None:
    case = getattr(zoo, name)
    example = case()
    inputs = [st.asarray(array, device="cuda") for array in example.arrays()]
    calls: dict[str, Call] = {
        "slimtensor": partial(st.load(case.path).run, inputs),
        "slimtensor, graph": partial(st.load(case.path, cuda_graphs=True).run, inputs),
    }
    if torch.cuda.is_available():
        tensors = [tensor.cuda() for tensor in example.args]
        calls["libtorch"] = partial(libtorch(case.path).run, tensors)
        calls["libtorch, graph"] = captured(partial(libtorch(case.path, single_threaded=True).run, tensors))
        with torch.no_grad():
            expected = example.module.cuda()(*tensors).float().cpu().numpy()
    else:
        expected = example.eager(*example.arrays()).astype(np.float32)
    # torch's convolutions round to TF32 unless told otherwise, and slimtensor's only if told.
    for tf32 in (False, True) if name == "resnet50" else (False,):
        st.cuda.allow_convolution_tf32(tf32)
        for label, call in calls.items():
            require_agreement(label, call, expected)
        print(f"\nAll agree with eager torch{', with allow_convolution_tf32(True)' * tf32}.\n")
        if torch.cuda.is_available():
            times = measure(calls, torch.cuda.synchronize)
            heading("Runtime", "µs", "Speed-up on libtorch")
            for label, seconds in times.items():
                row(label, f"{seconds * 1e6:.0f}", f"{times['libtorch'] / seconds:.2f}×")


def on_cpu(names: Sequence[str]) -> None:
    cores, cases = len(os.sched_getaffinity(0)), {name: getattr(zoo, f"{name}_cpu") for name in names}
    heading("Model", "Threads", "slimtensor, ms", "Speed-up on 1 thread", "On libtorch")
    for name, case in cases.items():
        example, path, single = case(), case.path, 0.0
        calls: dict[str, Call] = {
            "slimtensor": partial(st.load(path).run, example.arrays()),
            "libtorch": partial(libtorch(path).run, list(example.args)),
        }
        for threads in sorted({min(1 << power, cores) for power in range(cores.bit_length() + 1)}):
            st.set_num_threads(threads)
            torch.set_num_threads(threads)
            require_agreement(name, calls["slimtensor"], calls["libtorch"]()[0].numpy())
            times = measure(calls, lambda: None, least_calls=1)
            ours, single = times["slimtensor"], single or times["slimtensor"]
            row(name, threads, f"{ours * 1e3:.2f}", f"{single / ours:.2f}×", f"{times['libtorch'] / ours:.2f}×")


if __name__ == "__main__":
    if sys.argv[1] == "cpu":
        on_cpu(sys.argv[2:] or ["bert", "resnet50"])
    else:
        on_gpu(sys.argv[1])
