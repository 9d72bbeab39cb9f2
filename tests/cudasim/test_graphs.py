"""Stream capture with its prohibitions, graphs, and launches through the runtime."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p

import numpy as np
import pytest
from support.helpers import nvcc

from . import control
from . import harness as h
from .harness import GLOBAL, RELAXED, THREAD_LOCAL, call, download, launch, ptx, status

INCREMENT = ptx("red.global.add.u32 [%a0], 1;")
UNSUPPORTED, INVALIDATED, MERGE, UNMATCHED, UNJOINED, ISOLATION, IMPLICIT, CAPTURED_EVENT, WRONG_THREAD = range(
    900, 909
)


def end(stream):
    graph = c_void_p()
    return status("cudaStreamEndCapture", stream, byref(graph)) or status("cudaGraphDestroy", graph)


def test_captured_work_runs_only_when_its_graph_does(gpu):
    counter, kernel, stream = gpu.upload(np.zeros(1, np.int32)), gpu.kernel(INCREMENT), gpu.stream()
    with gpu.capture(stream) as graph:
        launch(kernel, counter, stream=stream)
        launch(kernel, counter, stream=stream)
    assert download(counter, stream=stream) == 0
    other = gpu.stream()
    call("cudaGraphLaunch", graph, stream)
    call("cudaGraphLaunch", graph, other)  # which is ordered behind the launch before
    assert (download(counter, stream=other)[0], control.graph_launches(), control.launches()) == (4, 2, 0)


def test_a_graph_reads_host_memory_when_it_runs(gpu):
    source, target, stream = np.array([1], np.int32), gpu.malloc(4), gpu.stream()
    with gpu.capture(stream) as graph:
        call("cudaMemcpyAsync", target, source, c_size_t(4), h.TO_DEVICE, stream)
    source[0] = 2
    call("cudaGraphLaunch", graph, stream)
    assert download(target, stream=stream) == 2


@pytest.mark.parametrize("gone", ["memory", "module"])
def test_a_graph_faults_on_what_is_gone(gpu, gone):
    counter, kernel, stream = gpu.malloc(4), gpu.kernel(INCREMENT), gpu.stream()
    module = gpu.owned[1][1]
    with gpu.capture(stream) as graph:
        launch(kernel, counter, stream=stream)
    gpu.destroy(counter if gone == "memory" else module)
    call("cudaGraphLaunch", graph, stream)
    assert status("cudaStreamSynchronize", stream) == h.ILLEGAL_ADDRESS


@pytest.mark.parametrize(
    ("act", "code"),
    [
        (lambda stream, inside, before: status("cudaStreamSynchronize", stream), UNSUPPORTED),
        (lambda stream, inside, before: status("cudaStreamQuery", stream), UNSUPPORTED),
        (lambda stream, inside, before: status("cudaDeviceSynchronize"), UNSUPPORTED),
        (lambda stream, inside, before: status("cudaEventQuery", inside), CAPTURED_EVENT),
        (lambda stream, inside, before: status("cudaEventSynchronize", inside), CAPTURED_EVENT),
        (lambda stream, inside, before: status("cudaStreamWaitEvent", stream, before, 0), ISOLATION),
        (lambda stream, inside, before: status("cudaEventRecord", before, None), IMPLICIT),
    ],
)
def test_what_invalidates_even_a_relaxed_capture(gpu, act, code):
    stream, inside, before = gpu.stream(h.BLOCKING), gpu.event(), gpu.event()
    call("cudaEventRecord", before, stream)
    call("cudaStreamBeginCapture", stream, RELAXED)
    call("cudaEventRecord", inside, stream)
    assert act(stream, inside, before) == code
    assert status("cudaEventRecord", inside, stream) == end(stream) == INVALIDATED
    assert status("cudaStreamSynchronize", stream) == 0


@pytest.mark.parametrize("begun", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("own", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("same_thread", [False, True])
def test_the_modes_decide_who_may_allocate(gpu, begun, own, same_thread):
    def allocate():
        mode = c_int(own)
        call("cudaThreadExchangeStreamCaptureMode", byref(mode))
        code = h.error_of(gpu.malloc, 4)
        call("cudaThreadExchangeStreamCaptureMode", byref(mode))
        return code

    stream = gpu.stream()
    call("cudaStreamBeginCapture", stream, begun)
    with ThreadPoolExecutor(1) as pool:
        code = allocate() if same_thread else pool.submit(allocate).result()
    prohibited = RELAXED not in (begun, own) if same_thread else begun == own == GLOBAL
    assert (code, end(stream)) == ((UNSUPPORTED, INVALIDATED) if prohibited else (0, 0))


@pytest.mark.parametrize("joined", [False, True])
def test_a_fork_must_be_joined(gpu, joined):
    origin, fork, event, target = gpu.stream(), gpu.stream(), gpu.event(), gpu.malloc(4)
    call("cudaStreamBeginCapture", origin, GLOBAL)
    call("cudaEventRecord", event, origin)
    call("cudaStreamWaitEvent", fork, event, 0)
    call("cudaMemsetAsync", target, 0, c_size_t(4), fork)
    if joined:
        call("cudaEventRecord", event, fork)
        call("cudaStreamWaitEvent", origin, event, 0)
    assert end(origin) == (0 if joined else UNJOINED)


def test_where_a_capture_can_begin_and_end(gpu):
    first, second, event = gpu.stream(), gpu.stream(), gpu.event()
    assert status("cudaStreamBeginCapture", None, GLOBAL) == UNSUPPORTED
    for stream in (first, second):
        call("cudaStreamBeginCapture", stream, GLOBAL)
    call("cudaEventRecord", event, first)
    assert status("cudaStreamWaitEvent", second, event, 0) == MERGE
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(end, first).result() == WRONG_THREAD
    assert end(first) == end(second) == INVALIDATED


def test_a_user_object_outlives_its_graph_until_the_last_launch_has_run(gpu):
    destroyed, stream, graph, held = [], gpu.stream(), c_void_p(), c_void_p()
    destroy = ctypes.CFUNCTYPE(None, c_void_p)(destroyed.append)
    with gpu.capture(stream) as executable:
        call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), byref(c_ulonglong()), byref(graph), None, None)
        call("cudaUserObjectCreate", byref(held), c_void_p(7), destroy, 1, 1)
        call("cudaGraphRetainUserObject", graph, held, 1, 1)
    call("cudaGraphLaunch", executable, stream)
    gpu.destroy(executable)
    assert destroyed == []
    call("cudaStreamSynchronize", stream)
    assert destroyed == [7]


def test_an_event_of_the_context_covers_a_destroyed_stream(gpu):
    counter, stream, event, context = gpu.upload(np.zeros(1, np.int32)), gpu.stream(), gpu.event(), c_void_p()
    launch(gpu.kernel(INCREMENT), counter, stream=stream)
    gpu.destroy(stream)
    call("cuCtxGetCurrent", byref(context))
    call("cuCtxRecordEvent", context, event)
    assert status("cudaEventQuery", event) == h.NOT_READY
    call("cudaEventSynchronize", event)
    assert download(counter) == 1


def test_a_swallowed_complaint_is_found(complaints):
    if not control.active():
        pytest.skip("needs the simulator")
    status("cudaStreamDestroy", c_void_p(64))
    status("cudaGetLastError")
    assert complaints.take_unexpected() == ["cudaStreamDestroy: 0x40 is not a live stream"]


def test_a_program_that_launches_with_chevrons(gpu, tmp_path):
    (tmp_path / "main.cu").write_text("""
        __device__ int base = 40;
        __global__ void fill(int* out, int step) { out[blockIdx.x * 2 + threadIdx.x] = base + step * threadIdx.x; }
        int main() {
          int *out, last;
          cudaMalloc(&out, 16);
          fill<<<1, 2000>>>(out, 1);
          if (cudaGetLastError() == cudaSuccess) return 1;
          fill<<<2, 2>>>(out, 2);
          cudaMemcpy(&last, out + 3, 4, cudaMemcpyDeviceToHost);
          return last;
        }""")
    folder = os.path.dirname(h.library("libcudart.so.13")._name)
    link = ["-cudart=none", "-cudadevrt=none", f"-L{folder}", "-l:libcudart.so.13", f"-Xlinker=-rpath-link={folder}"]
    subprocess.run([nvcc(), "-arch=compute_80", "--compress-mode=none", "main.cu", *link], check=True, cwd=tmp_path)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 42
