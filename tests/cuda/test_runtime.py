"""Guards, streams and the allocator."""

import os
import shutil
import threading
import weakref

import numpy as np
import pytest
import torch
from cudasim import control, harness
from support.gpu import DEVICES, foreign_stream, needs_cuda, needs_simulator, needs_two, stall, upload, without_driver
from support.helpers import run_python
from support.shims import SLIM

import slimtensor as st
from slimtensor.abi import ffi


def test_with_no_driver_the_cpu_works_and_cuda_says_what_is_missing(tmp_path):
    code = """
        assert st.empty(3).shape == (3,) and "libcuda" not in open("/proc/self/maps").read()
        assert not st.cuda.is_available()
        try:
            st.empty(3, device="cuda")
        except st.DeviceError as error:
            print(error)
    """
    assert "no driver is installed" in run_python(code, env=without_driver(tmp_path))


@needs_cuda
@pytest.mark.parametrize("use", [lambda: st.empty(1, device="cuda:63"), lambda: st.cuda.device(63).__enter__()])
def test_a_device_that_does_not_exist(use):
    with pytest.raises(st.DeviceError, match=r"there is no cuda:63; this machine has \d"):
        use()


def current():
    return st.cuda.current_device(), *(st.cuda.current_stream(device).handle for device in DEVICES)


@needs_two
def test_guards_nest_and_restore_on_error():
    first, second = st.cuda.Stream(0), st.cuda.Stream("cuda:1")
    with st.cuda.stream(first):
        with pytest.raises(KeyError), st.cuda.stream(second):
            assert st.empty(1, device="cuda").device == "cuda:1"
            with st.cuda.device(0):
                assert current() == (0, first.handle, second.handle)
            assert current() == (1, first.handle, second.handle)
            raise KeyError
        assert current() == (0, first.handle, 0)
    assert current() == (0, 0, 0)


@needs_two
def test_guards_are_per_thread():
    seen = []
    x = upload(torch.eye(2))
    with st.cuda.stream(st.cuda.Stream(1)):
        thread = threading.Thread(target=lambda: seen.extend([current(), x.to("int8").numpy().tolist()]))
        thread.start()
        thread.join()
    assert seen == [(0, 0, 0), [[1, 0], [0, 1]]]


@needs_two
@pytest.mark.parametrize("kind", ["cuda_guard", "device_guard"])
def test_the_shims_of_guards(kind):
    guard = SLIM.invoke(f"create_{kind}", 1)
    assert SLIM.invoke("get_current_device_index") == 1
    SLIM.invoke(f"{kind}_set_index", guard, 0)
    assert SLIM.invoke("get_current_device_index") == 0
    SLIM.invoke(f"{kind}_set_index", guard, 1)
    with pytest.raises(st.DeviceError):
        SLIM.invoke(f"{kind}_set_index", guard, 99)
    SLIM.invoke(f"delete_{kind}", guard)
    assert SLIM.invoke("get_current_device_index") == 0


@needs_cuda
def test_the_shims_of_streams_and_raw_memory():
    with st.cuda.stream(st.cuda.Stream()) as stream:
        handle = SLIM.invoke("get_current_stream", -1)
        assert SLIM.invoke("stream_id", handle) == stream.handle != 0
        SLIM.invoke("delete_stream", handle)
    before = st.memory_stats("cuda").allocated_bytes
    data = SLIM.invoke("cuda_caching_allocator_raw_alloc", 4096)
    assert st.memory_stats("cuda").allocated_bytes == before + 4096
    SLIM.invoke("cuda_caching_allocator_raw_delete", data)
    with pytest.raises(st.InputError, match="not that of a block in use"):
        SLIM.invoke("cuda_caching_allocator_raw_delete", data)
    assert SLIM.invoke("cuda_caching_allocator_raw_alloc", 0) == ffi.NULL


@needs_cuda
def test_a_stream_is_a_guard_and_says_whether_it_is_done():
    with st.cuda.Stream() as stream:
        assert st.cuda.current_stream() == stream and stream.query()
        x = st.empty(64, device="cuda")
        x[...] = 1  # which loads its kernels
        stall(stream)
        x[...] = 2
        assert not stream.query()
    assert st.cuda.current_stream().handle == 0
    stream.synchronize()
    assert stream.query() and (x.numpy() == 2).all()


@needs_cuda
def test_events_order_streams_and_time_them():
    first, second, x = st.cuda.Stream(), st.cuda.Stream(), st.zeros(64, "int32", 0)
    x[...] = 1
    st.cuda.synchronize()
    start, end = st.cuda.Event(), st.cuda.Event()
    assert start.query()
    with first:
        start.record()
        stall(first)
        x[...] = 3
    end.record(first)
    assert not end.query()
    with second:
        end.wait()
        assert (x.numpy() == 3).all()
    assert end.query() and start.elapsed_time(end) == -end.elapsed_time(start) > 0


@needs_cuda
def test_events_that_cannot_be_timed():
    timed, untimed = st.cuda.Event().record(), st.cuda.Event(enable_timing=False).record()
    for other, cause in (untimed, "enable_timing"), (st.cuda.Event(), "recorded"), (3, "recorded"):
        with pytest.raises(st.InputError, match=cause):
            timed.elapsed_time(other)
    for device in DEVICES[1:]:
        with pytest.raises(st.InputError, match="belongs to cuda:0"):
            timed.record(st.cuda.Stream(device))


@needs_cuda
@pytest.mark.parametrize(("dtype", "value"), [("int64", 2**62 + 1), ("bfloat16", -2.5), ("complex64", 1j), ("bool", 0)])
def test_a_number_is_filled_in_with_no_wait(dtype, value):
    x, stream = st.zeros((4, 6), dtype, 0), st.cuda.current_stream()
    x[...], x[1:, ::2] = 1, 1
    stall(stream)
    x[1:, ::2] = value
    assert not stream.query()
    expected = np.ones((4, 6), x.dtype)
    expected[1:, ::2] = value
    assert x.numpy().tobytes() == expected.tobytes()


@needs_simulator
def test_with_the_cache_off_an_overrun_of_one_element_is_seen(complaints):
    complaints.allow("out of bounds")
    code = """
        owner = st.empty(6, device=0)
        try:
            st.from_blob(owner.data_ptr, [4], [2], device=0).copy_(1).numpy()
        except st.DeviceError:
            print("seen")
    """
    assert [run_python(code, env={"SLIMTENSOR_CUDA_CACHE": on}) for on in "01"] == ["seen", ""]


@needs_cuda
def test_a_freed_block_goes_to_its_own_stream_only():
    address = st.empty(1000, device="cuda").data_ptr
    with st.cuda.stream(st.cuda.Stream()):
        assert st.empty(1000, device="cuda").data_ptr != address
    assert st.empty(1000, device="cuda").data_ptr == address


@needs_cuda
@pytest.mark.parametrize("announce", [False, True])
def test_memory_is_not_reused_under_another_stream(announce):
    source, other = upload(torch.ones(5000)), st.cuda.Stream()
    address = source.data_ptr
    stall(other)
    with st.cuda.stream(other):
        if announce:  # as for a kernel that slimtensor does not see
            source.record_stream(other)
        result = (st.from_blob(address, [5000], device="cuda") if announce else source).to("int32")
    del source
    reused = upload(torch.zeros(5000))
    assert reused.data_ptr != address
    other.synchronize()
    assert result.numpy().all()
    assert st.empty(5000, device="cuda").data_ptr == address


@needs_cuda
@pytest.mark.parametrize("hand_over", [lambda x, stream: x.__dlpack__(stream=stream), st.Tensor.record_stream])
def test_a_consumers_stream_may_be_destroyed_before_the_tensor_is_freed(hand_over):
    st.empty_cache()
    source = upload(torch.ones(5000))
    address = source.data_ptr
    with foreign_stream() as consumer, st.cuda.stream(0):
        hand_over(source, consumer)
        with st.cuda.stream(consumer) as stream:
            stall(stream)
            result = st.from_blob(address, [5000], device="cuda").to("int32")
    del source
    others = [upload(torch.zeros(5000)) for _ in range(120)]  # more than the cache has room for
    assert address not in [other.data_ptr for other in others]
    st.cuda.synchronize()
    assert result.numpy().all()
    assert st.empty(5000, device="cuda").data_ptr == address


@needs_cuda
def test_memory_that_a_consumer_used_comes_back_with_no_wait_for_the_device():
    addresses = set()
    for _ in range(12):
        with foreign_stream() as consumer:
            result = st.empty(1 << 20, device="cuda")
            result.__dlpack__(stream=consumer)
        addresses.add(result.data_ptr)
        del result
        st.cuda.current_stream().synchronize()
    assert len(addresses) <= 6


@needs_simulator
def test_a_cublas_that_is_loaded_already_is_the_one_used(tmp_path):
    folder = os.path.dirname(harness.library("libcuda.so.1")._name)
    for name in os.listdir(folder):
        if name.startswith("libcublas"):
            shutil.copy(os.path.join(folder, name), tmp_path)
    code = """
        import ctypes
        ctypes.CDLL(sys.argv[1] + "/libcublas.so.13")
        x, out = st.asarray(np.ones((2, 2), np.float32), device="cuda"), st.empty((2, 2), device="cuda")
        st.abi.check(st.abi.lib.aoti_torch_cuda_mm_out(out.handle, x.handle, x.handle))
        assert (out.numpy() == 2).all()
        print(*(line for line in open("/proc/self/maps") if "/libcublas.so" in line))
    """
    assert f"{folder}/libcublas.so" not in run_python(code, tmp_path)


@needs_cuda
def test_a_borrowed_tensor_keeps_its_owner_until_the_stream_is_done():
    owner = upload(torch.ones(8))
    alive = weakref.ref(owner)
    stall(st.cuda.current_stream())
    result = st.from_blob(owner.data_ptr, [8], device="cuda", owner=owner).to("int8")
    del owner
    assert alive() is not None
    assert result.numpy().all()
    assert alive() is None


@needs_cuda
@pytest.mark.alone
def test_out_of_memory_releases_the_cache_and_then_is_an_error(request):
    st.empty_cache()
    room = 20 << 20 if control.active() else torch.cuda.mem_get_info()[0]
    if control.active():
        control.set_memory_limit(control.live_bytes(0) + room)
        request.addfinalizer(control.reset)
    request.addfinalizer(st.empty_cache)
    st.empty(room // 2, "uint8", "cuda")
    kept = st.empty(room * 3 // 4, "uint8", "cuda")
    with pytest.raises(st.OutOfMemoryError, match=f"cuda:0 has no room for {room // 2} more bytes"):
        st.empty(room // 2, "uint8", "cuda")
    assert kept[:4].copy_(np.uint8(3)).numpy().tolist() == [3] * 4


@needs_cuda
def test_an_impossible_size_leaves_the_library_usable():
    with pytest.raises(st.OutOfMemoryError):
        st.empty(1 << 60, "uint8", "cuda")
    assert upload(torch.ones(1)).item() == 1


@needs_simulator
def test_empty_cache_frees_each_block_on_its_own_device():
    st.empty_cache()
    before = control.live()
    for device in DEVICES:
        with st.cuda.stream(st.cuda.Stream(device)):
            for size in (1, 3000, 1 << 20):
                st.empty(size, device=device)
    st.empty(10, pinned=True)
    assert st.memory_stats("cuda:1").cached_bytes >= 4 << 20
    st.empty_cache()
    assert control.live() == before
