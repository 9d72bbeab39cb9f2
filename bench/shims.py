"""Single shims called from C, beside libtorch's and ExecuTorch's."""

import ctypes
import sys
import tempfile
import threading
import time
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from statistics import geometric_mean

import slimtensor as st
from bench.harness import Options, turns
from bench.packages import cache, compiled, run_quietly
from bench.peers import LIBTORCH, OURS
from bench.report import Report, duration, gain, markdown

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
TURN_SECONDS = 0.02


def installed(package: str, path: str) -> Path:
    return Path(str(distribution(package).locate_file(path)))


def shim_libraries() -> dict[str, Path]:
    return {OURS: Path(st.library_path()), LIBTORCH: installed("torch", "torch/lib/libtorch_cpu.so")}


def executorch_shims() -> Path:
    """They take CPU tensors, but link the CUDA runtime. Their wheel is unpacked, since another version is installed."""
    folder = cache() / f"executorch-{EXECUTORCH}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache()) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", scratch]
            run_quietly("Downloading ExecuTorch", *pip, f"executorch=={EXECUTORCH}")
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(scratch, [name for name in wheel.namelist() if name.endswith(".so")])
            Path(scratch, "executorch").rename(folder)
    ctypes.CDLL(str(installed("torch", "nvidia/cu13/lib/libcudart.so.13")))
    return folder / "backends" / "cuda" / "libaoti_cuda_shims.so"


def run(options: Options, report: Report) -> None:
    loops = ctypes.CDLL(str(compiled("shim_loops", "-ldl")))
    threading.Thread().start()  # with a single thread, reference counts would be cheaper than most callers find them
    peers = {}
    for peer, path in {**shim_libraries(), "ExecuTorch": executorch_shims()}.items():
        peers[peer] = ctypes.c_void_p(ctypes.CDLL(str(path))._handle), (ctypes.c_void_p * 6)()
        if loops.make_operands(*peers[peer]):
            sys.exit(f"{peer} could not make the operands")

    least = {case: dict.fromkeys(peers, float("inf")) for case in SMALL | LARGE}
    for peer in turns(peers, options.rounds, "shims"):
        for case in least:
            loop, calls = loops[f"loop_{case}"], 10_000 if case in SMALL else 1
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                if loop(*peers[peer], ctypes.c_int64(calls)):
                    sys.exit(f"{peer} failed in {case}")
                least[case][peer] = min(least[case][peer], (time.perf_counter() - start) / calls)
    for operands in peers.values():
        loops.delete_operands(*operands)

    gains = {case: min(t for peer, t in times.items() if peer != OURS) / times[OURS] for case, times in least.items()}
    rows = [[label, *map(duration, least[case].values()), gain(gains[case])] for case, label in (SMALL | LARGE).items()]
    report.add("shims", markdown(["Call", *peers, "Gain on the faster"], rows))
    small, transposing = [gains[case] for case in SMALL], least["transposing_copy"]
    report.at_least("Six small shims beside the faster peer, geometric mean", 1.3, geometric_mean(small))
    report.at_least("Six small shims beside the faster peer, the least", 0.7, min(small))
    report.at_least("Transposing `copy_`", 2, transposing[LIBTORCH] / transposing[OURS])
