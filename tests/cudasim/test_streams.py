"""Queued work runs as late as CUDA's rules allow, so a missing wait gives a wrong result."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_size_t

import numpy as np
import pytest

from . import control
from . import harness as h
from .harness import call, download, launch, ptx, status

INCREMENT = ptx("red.global.add.u32 [%a0], 1;")
SIZE = c_size_t(4)


@pytest.fixture
def counter(gpu):
    return gpu.upload(np.zeros(1, np.int32))


def test_work_waits_for_its_own_stream_and_queries_do_not_run_it(gpu, counter):
    stream, event, before = gpu.stream(), gpu.event(), control.pending()
    launch(gpu.kernel(INCREMENT), counter, stream=stream)
    call("cudaEventRecord", event, stream)
    assert status("cudaStreamQuery", stream) == status("cudaEventQuery", event) == h.NOT_READY
    assert (download(counter)[0], control.pending() - before, status("cudaGetLastError")) == (0, 1, 0)
    call("cudaStreamSynchronize", stream)
    assert (download(counter)[0], status("cudaStreamQuery", stream), status("cudaEventQuery", event)) == (1, 0, 0)


def test_an_event_covers_only_the_work_before_its_record(gpu, counter):
    producer, consumer, event, kernel = gpu.stream(), gpu.stream(), gpu.event(), gpu.kernel(INCREMENT)
    launch(kernel, counter, stream=producer)
    call("cudaEventRecord", event, producer)
    call("cudaStreamWaitEvent", consumer, event, 0)
    launch(kernel, counter, stream=producer)
    call("cudaEventRecord", event, producer)
    assert download(counter, stream=consumer) == 1
    call("cudaEventSynchronize", event)
    assert download(counter) == 2


@pytest.mark.parametrize(
    ("first", "second", "is_ordered"),
    [
        ("null", "legacy", True),
        ("null", "blocking", True),
        ("blocking", "null", True),
        ("per thread", "null", True),
        ("null", "per thread", True),
        ("blocking", "per thread", False),
        ("null", "non-blocking", False),
        ("non-blocking", "null", False),
    ],
)
def test_implicit_ordering(gpu, counter, first, second, is_ordered):
    streams = {"null": None, "legacy": h.LEGACY, "per thread": h.PER_THREAD}
    streams |= {"blocking": gpu.stream(h.BLOCKING), "non-blocking": gpu.stream()}
    launch(gpu.kernel(INCREMENT), counter, stream=streams[first])
    assert download(counter, stream=streams[second]) == is_ordered


def test_device_synchronize_runs_unordered_streams_backwards(gpu, counter):
    launch(gpu.kernel(INCREMENT), counter, stream=gpu.stream())
    call("cudaMemsetAsync", counter, 0, SIZE, gpu.stream())
    call("cudaDeviceSynchronize")
    assert download(counter) == 1


def test_work_outlives_its_stream_and_module(gpu, counter):
    other = h.Gpu()
    launch(other.kernel(INCREMENT), counter, stream=other.stream())
    other.close()
    call("cudaDeviceSynchronize")
    assert download(counter) == 1


def test_pinned_memory_is_read_and_written_late_and_pageable_memory_at_once(gpu, counter):
    pageable, pinned = np.array([1], np.int32), gpu.pinned([1])
    for source, expected in [(pageable, 1), (pinned, 2)]:
        call("cudaMemcpyAsync", counter, source, SIZE, h.TO_DEVICE, None)
        source[0] = 2
        assert download(counter) == expected
    pinned[0] = 0
    call("cudaMemcpyAsync", pinned, counter, SIZE, h.TO_HOST, None)
    assert pinned[0] == 0
    call("cudaStreamSynchronize", None)
    assert pinned[0] == 2


def test_memcpy_from_pageable_memory_returns_before_it_lands(gpu, counter):
    call("cudaMemcpy", counter, np.array([5], np.int32), SIZE, h.TO_DEVICE)
    assert (download(counter, stream=gpu.stream())[0], download(counter)[0]) == (0, 5)


def test_peer_copy_does_not_wait_for_the_other_device(gpu, counter):
    launch(gpu.kernel(INCREMENT), counter)
    call("cudaSetDevice", 1)
    copy = gpu.malloc(4)
    assert status("cudaMemcpyPeerAsync", copy, 0, counter, 1, SIZE, None) == h.INVALID_VALUE
    call("cudaMemcpyPeerAsync", copy, 1, counter, 0, SIZE, None)
    assert download(copy) == 0


def test_elapsed_time_needs_finished_timed_events(gpu, counter):
    start, end, untimed, time = gpu.event(), gpu.event(), gpu.event(2), c_float(-1)
    call("cudaEventRecord", start, None)
    call("cudaEventRecord", untimed, None)
    launch(gpu.kernel(INCREMENT), counter)
    call("cudaEventRecord", end, None)
    assert status("cudaEventElapsedTime", byref(time), start, end) == h.NOT_READY
    call("cudaEventSynchronize", end)
    assert status("cudaEventElapsedTime", byref(time), untimed, end) == h.INVALID_HANDLE
    call("cudaEventElapsedTime", byref(time), start, end)
    assert time.value >= 0


def test_many_threads(gpu, counter):
    kernel = gpu.kernel(INCREMENT)

    def work(_):
        call("cudaSetDevice", 0)
        for _ in range(50):
            launch(kernel, counter, stream=h.PER_THREAD)
            call("cudaStreamSynchronize", h.PER_THREAD)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert download(counter) == control.launches() == 400
