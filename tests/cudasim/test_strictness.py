"""Each test makes a mistake that a GPU may let pass, and shows the simulator catching it."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

from . import control
from . import harness as h
from .harness import call, download, error_of, launch, offset, ptx, status

STORE = ptx("st.global.u32 [%a0], 7;")
WARP, TWO_WARPS = (32, 1, 1), (64, 1, 1)


def in_subprocess(code):
    prelude = "import sys; sys.path.insert(0, sys.argv[1])\n"
    prelude += "from cudasim.harness import *; gpu = Gpu(); call('cudaSetDevice', 0)\n"
    command = [sys.executable, "-c", prelude + code, Path(__file__).parents[1]]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_host_cannot_touch_device_memory(gpu):
    assert in_subprocess("ctypes.string_at(gpu.malloc(4), 4)").returncode == -signal.SIGSEGV


def test_a_fault_is_sticky(gpu):
    result = in_subprocess(
        "launch(gpu.kernel(ptx('trap;')))\n"
        "names = 'cudaGetLastError', 'cudaDeviceSynchronize', 'cudaGetLastError', 'cudaGetLastError'\n"
        "print(*map(status, names), error_of(gpu.malloc, 4), error_of(gpu.module, ptx('')))"
    )
    assert result.stdout.split() == ["0", *[str(h.LAUNCH_FAILED)] * 5]


@pytest.mark.parametrize(
    ("body", "code", "reason"),
    [
        ("ld.global.u8 %r0, [%a0+24];", h.ILLEGAL_ADDRESS, "out of bounds"),
        ("st.global.u32 [%a0+-4], 0;", h.ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.v2.u64 {%d0, %d1}, [%a0+16];", h.ILLEGAL_ADDRESS, "out of bounds of an allocation of 24"),
        ("atom.global.add.u32 %r0, [%a0+24], 1;", h.ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u32 %r0, [%a1];", h.ILLEGAL_ADDRESS, "not device or pinned memory"),
        ("ld.global.v2.u32 {%r0, %r1}, [%a0+4];", h.MISALIGNED, "misaligned"),
        (".shared .b32 s[4]; st.shared.u32 [s+16], 0;", h.ILLEGAL_ADDRESS, "static shared"),
        ("st.shared.u32 [dynamic+8], 0;", h.ILLEGAL_ADDRESS, "dynamic shared"),
        (".local .b32 l[4]; st.local.u32 [l+16], 0;", h.ILLEGAL_ADDRESS, "local"),
        ("ld.shared.u32 %r0, [%a1];", h.ILLEGAL_ADDRESS, "state space"),
        ("shr.u32 %r0, %t, 5; bar.sync %r0;", h.LAUNCH_FAILED, "deadlock"),
        (".shared .b32 s; cp.async.ca.shared.global [s], [%a0+2], 4, 0;", h.MISALIGNED, "source is misaligned"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 1;", h.ILLEGAL_INSTRUCTION, "member mask"),
    ],
)
def test_kernel_fault(gpu, body, code, reason):
    kernel = gpu.kernel(ptx(body, ".extern .shared .align 16 .b8 dynamic[];"))
    assert error_of(gpu.run, kernel, gpu.malloc(24), block=TWO_WARPS, shared=8) == code
    assert reason in control.last_report()


def test_freed_memory(gpu):
    stale = gpu.malloc(4)
    gpu.destroy(stale)
    assert gpu.malloc(4).value != stale.value
    assert status("cudaFree", stale) == h.INVALID_VALUE
    assert error_of(download, stale) == h.INVALID_VALUE
    assert error_of(gpu.run, gpu.kernel(STORE), stale) == h.ILLEGAL_ADDRESS


def test_wrong_device(gpu):
    memory, kernel, stream, event = gpu.malloc(4), gpu.kernel(STORE), gpu.stream(), gpu.event()
    call("cudaSetDevice", 1)
    assert error_of(launch, kernel, memory) == h.INVALID_HANDLE
    assert error_of(launch, gpu.kernel(STORE), memory, stream=stream) == h.INVALID_HANDLE
    assert status("cudaEventRecord", event, None) == h.INVALID_HANDLE
    assert status("cudaMemsetAsync", memory, 0, c_size_t(4), None) == h.INVALID_VALUE
    assert status("cudaSetDevice", 2) == h.INVALID_DEVICE
    assert error_of(gpu.run, gpu.kernel(STORE), memory) == h.ILLEGAL_ADDRESS
    assert "is on device 0" in control.last_report()


def test_kernels_reach_pinned_but_not_pageable_memory(gpu):
    pinned, pageable = gpu.pinned([0]), np.zeros(1, np.int32)
    gpu.run(gpu.kernel(STORE), c_void_p(pinned.ctypes.data))
    assert pinned[0] == 7
    assert error_of(gpu.run, gpu.kernel(STORE), c_void_p(pageable.ctypes.data)) == h.ILLEGAL_ADDRESS


def test_bad_copies(gpu):
    memory, host = gpu.malloc(8), np.zeros(4, np.int32)
    assert status("cudaMemcpy", memory, host, c_size_t(9), h.TO_DEVICE) == h.INVALID_VALUE
    assert status("cudaMemcpy", memory, host, c_size_t(8), h.TO_HOST) == h.INVALID_VALUE
    assert status("cudaMemcpy", memory, offset(memory, 2), c_size_t(4), h.INFERRED) == h.INVALID_VALUE
    assert [status("cudaPeekAtLastError"), status("cudaGetLastError"), status("cudaGetLastError")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("directives", "shape"),
    [
        ("", {"grid": (0, 1, 1)}),
        ("", {"grid": (1, 65536, 1)}),
        ("", {"block": (1, 1, 65)}),
        ("", {"block": (33, 32, 1)}),
        ("", {"shared": 48 * 1024 + 1}),
        (".maxntid 32", {"block": TWO_WARPS}),
        (".reqntid 64", {"block": WARP}),
    ],
)
def test_illegal_launch_shape(gpu, directives, shape):
    assert error_of(launch, gpu.kernel(ptx("", directives=directives)), **shape) == h.INVALID_VALUE


def test_more_shared_memory_must_be_asked_for(gpu):
    kernel, max_dynamic_shared_size = gpu.kernel(ptx("")), 8
    assert status("cuFuncSetAttribute", kernel, max_dynamic_shared_size, 164 << 10) == h.INVALID_VALUE
    call("cuFuncSetAttribute", kernel, max_dynamic_shared_size, 163 << 10)
    assert error_of(gpu.run, kernel, shared=163 << 10) == 0


def test_fresh_memory_is_poisoned(gpu):
    assert np.isnan(download(gpu.malloc(64), 16, np.float32)).all()
    seen = np.zeros(2, np.int32)
    body = """.shared .b32 s; .local .b32 l; ld.shared.u32 %r0, [s]; ld.local.u32 %r1, [l];
        st.shared.u32 [s], 0; st.local.u32 [l], 0; st.global.v2.u32 [%a0], {%r0, %r1};"""
    gpu.run(gpu.kernel(ptx(body)), seen, grid=(2, 1, 1))
    assert seen.tolist() == [-1, -1]


@pytest.mark.parametrize(("left_pending", "expected"), [(2, [-1, -1]), (1, [3, -1]), (0, [3, 0])])
def test_async_copy_lands_only_when_waited_for(gpu, left_pending, expected):
    body = f""".shared .align 8 .b32 s[2];
        cp.async.ca.shared.global [s], [%a0], 4; cp.async.commit_group;
        cp.async.ca.shared.global [s+4], [%a0+4], 4, 0; cp.async.commit_group;
        cp.async.wait_group {left_pending}; ld.shared.u64 %d0, [s]; st.global.u64 [%a0], %d0; cp.async.wait_all;"""
    values = np.array([3, 4], np.int32)
    gpu.run(gpu.kernel(ptx(body)), values)
    assert values.tolist() == expected


@pytest.mark.parametrize("instruction", ["vadd.u32.u32.u32 %r0, %r1, %r2", "prmt.b32.f4e %r0, %r1, %r2, %r3"])
def test_unknown_instruction_is_named(gpu, instruction):
    assert error_of(gpu.kernel, ptx(f"{instruction};")) == h.INVALID_PTX
    assert instruction in control.last_report()


def test_bad_modules(gpu):
    assert error_of(gpu.module, b"not a module") == h.INVALID_IMAGE
    assert error_of(gpu.module, ptx("", target="sm_90")) == h.NO_BINARY
    assert error_of(gpu.kernel, STORE, "other") == h.NOT_FOUND
    with ThreadPoolExecutor(1) as fresh_thread:
        assert fresh_thread.submit(error_of, gpu.module, STORE).result() == h.INVALID_CONTEXT


def test_stale_handles(gpu):
    stream, event, kernel = gpu.stream(), gpu.event(), gpu.kernel(STORE)
    gpu.close()
    assert status("cudaStreamSynchronize", stream) == h.INVALID_HANDLE
    assert status("cudaEventQuery", event) == h.INVALID_HANDLE
    assert error_of(launch, kernel) == h.INVALID_HANDLE


def test_counts_calls_and_leaks(gpu):
    before = control.live()
    gpu.stream(), gpu.event(), gpu.pinned([0])
    launch(gpu.kernel(STORE), gpu.malloc(12))
    assert np.subtract(control.live(), before).tolist() == [2, 16, 1, 1, 1, 0, 0]
    assert (control.calls()["cudaMalloc"], control.allocations(), control.kernels()) == (1, 2, {"k": 1})
    gpu.close()
    assert control.live() == before


def test_fails_the_nth_call(gpu):
    control.fail_call("cudaEventCreateWithFlags", 2)
    assert [error_of(gpu.event) for _ in range(3)] == [0, control.UNKNOWN_ERROR, 0]
    control.fail_allocation(2)
    assert [error_of(gpu.malloc, 4), error_of(gpu.pinned, [0]), error_of(gpu.malloc, 4)] == [0, h.OUT_OF_MEMORY, 0]


def test_memory_limit(gpu):
    control.set_memory_limit(control.live_bytes(0) + 100, device=0)
    gpu.malloc(60)
    free, total = c_size_t(), c_size_t()
    call("cudaMemGetInfo", byref(free), byref(total))
    assert (free.value, error_of(gpu.malloc, 41), error_of(gpu.malloc, 40)) == (40, h.OUT_OF_MEMORY, 0)
