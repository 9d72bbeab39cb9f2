"""Microbenchmarks of the shims beside libtorch's: `pytest bench/test_shims.py`.

A round is CALLS[case] calls. With 1,000 of them, a round's microseconds are a call's nanoseconds.
"""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch

import slimtensor as st

# Any library with the aoti_torch_* shims can be a peer.
LIBRARIES = {"slimtensor": st.library_path(), "libtorch": Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"}
CALLS = dict.fromkeys(["empty_strided", "from_blob", "reinterpret", "new_handle", "item_bool", "small_copy"], 1000)
CALLS["transposing_copy"] = 1


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    source, output = Path(__file__).with_name("shim_loops.c"), tmp_path_factory.mktemp("loops") / "loops.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-I{st.include_dir()}", source, "-o", output, "-ldl"], check=True)
    return ctypes.CDLL(str(output))


@pytest.mark.parametrize("peer", LIBRARIES)
@pytest.mark.parametrize("case", CALLS)
def test_shim(benchmark, loops, case, peer):
    library, operands = ctypes.c_void_p(ctypes.CDLL(str(LIBRARIES[peer]))._handle), (ctypes.c_void_p * 5)()
    assert loops.make_operands(library, operands) == 0
    benchmark.group = f"{case} x {CALLS[case]}"
    assert benchmark(loops[f"loop_{case}"], library, operands, ctypes.c_int64(CALLS[case])) == 0
    assert loops.delete_operands(library, operands) == 0
