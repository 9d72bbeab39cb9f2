"""Single shims called from C, beside libtorch's and ExecuTorch's."""

import ctypes
import sys
import tempfile
import threading
import zipfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.harness.cache import cached, compiled, installed, run_quietly, shim_libraries
from bench.harness.report import Report, duration, gain, markdown
from bench.harness.timing import Options, least_times

EXECUTORCH = "1.6.0"
SMALL = {
    "empty_strided": "`empty_strided`",
    "from_blob": "`create_tensor_from_blob`",
    "reinterpret": "`_reinterpret_tensor`",
    "new_handle": "`new_tensor_handle`",
    "item_bool": "`item_bool`",
    "small_copy": "`copy_` of 64 elements",
}
LARGE = {
    "transposing_copy": "`copy_` that transposes 1024×1024 float32",
    "plain_copy": "`copy_` of the same, as it lies",
}


def open_loops() -> ctypes.CDLL:
    return ctypes.CDLL(str(compiled(Path(__file__).with_name("shim_loops.c"), "-ldl")))


def unpack_executorch(target: Path) -> None:
    """The libraries of its wheel, since another version is installed."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", scratch]
        run_quietly("Downloading ExecuTorch", *pip, f"executorch=={EXECUTORCH}")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(scratch, [name for name in wheel.namelist() if name.endswith(".so")])
        Path(scratch, "executorch").rename(target)


def executorch_shims() -> Path:
    """They take CPU tensors, but link the CUDA runtime."""
    ctypes.CDLL(str(installed("torch", "nvidia/cu13/lib/libcudart.so.13")))
    return cached(f"executorch-{EXECUTORCH}", f"{__name__}:unpack_executorch") / "backends/cuda/libaoti_cuda_shims.so"


def run(options: Options, report: Report) -> None:
    def checked(function: str, *arguments: Any) -> None:
        if getattr(loops, function)(*arguments):
            sys.exit(f"{function} failed")

    loops, peers, least = open_loops(), {}, {}
    threading.Thread().start()  # with a single thread, reference counts would be cheaper than most callers find them
    for peer, path in {**shim_libraries(), "ExecuTorch": executorch_shims()}.items():
        peers[peer] = ctypes.c_void_p(ctypes.CDLL(str(path))._handle), (ctypes.c_void_p * 6)()
        checked("make_operands", *peers[peer])
    for case in SMALL | LARGE:
        calls = 10_000 if case in SMALL else 1
        runs = {peer: partial(checked, f"loop_{case}", *each, ctypes.c_int64(calls)) for peer, each in peers.items()}
        least[case] = [seconds / calls for seconds in least_times(runs, options.rounds).values()]
    for operands in peers.values():
        loops.delete_operands(*operands)

    gains = {case: min(others) / ours for case, (ours, *others) in least.items()}
    rows = [[label, *map(duration, least[case]), gain(gains[case])] for case, label in (SMALL | LARGE).items()]
    report.add("shims", markdown(["Call", *peers, "Gain on the faster"], rows))
    small, (ours, libtorch, _) = [gains[case] for case in SMALL], least["transposing_copy"]
    report.at_least("Six small shims beside the faster peer, geometric mean", 1.3, geometric_mean(small))
    report.at_least("Six small shims beside the faster peer, the least", 0.7, min(small))
    report.at_least("Transposing `copy_` beside libtorch", 2, libtorch / ours)
