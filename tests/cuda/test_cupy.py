"""slimtensor beside the real CuPy: arrays, streams, graphs and memory."""

import ctypes
import functools
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cudasim import control
from numpy.testing import assert_array_equal
from support.cases import assert_close, cuda
from support.gpu import DEVICES, needs_cuda, needs_simulator, needs_two, stall
from support.helpers import run_python
from support.real_cupy import cupy as cp

import slimtensor as st

pytestmark = needs_cuda


@functools.cache
def example():
    """An input of the model, and its result."""
    case = cuda.mlp()
    return case.arrays()[0], case.eager(*case.arrays())


@pytest.fixture
def model():
    with st.load(cuda.mlp.path) as loaded:
        loaded(example()[0])
        yield loaded


@pytest.fixture
def stream():
    """One of CuPy's, which has no order with the default stream."""
    made = cp.cuda.Stream(non_blocking=True)
    yield made
    made.synchronize()


def hold_up(stream):
    """What was queued before has run, and what comes next on the stream runs late."""
    st.cuda.synchronize()
    stall(st.cuda.stream(stream))


@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_every_dtype_goes_both_ways_in_place(dtype):
    array = cp.asarray(host := np.arange(12).reshape(3, 4).astype(dtype))
    for view in (lambda x: x), (lambda x: x.T), (lambda x: x[1:, ::2]), (lambda x: x[:0]), (lambda x: x[:, 2:2]):
        tensor = st.asarray(view(array))
        assert_array_equal(tensor.numpy(), view(host), strict=True)
        for back in cp.from_dlpack(tensor), cp.asarray(tensor):
            assert (back.shape, back.dtype) == (view(host).shape, host.dtype)
            assert not back.size or (back.data.ptr, back.strides) == (view(array).data.ptr, view(array).strides)


def test_negative_strides_give_a_read_only_copy():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    tensor = st.asarray(cp.asarray(values)[::-1, 1:, ::-2])
    assert (tensor.numpy().tolist(), tensor.read_only) == (values[::-1, 1:, ::-2].tolist(), True)


def test_bfloat16_is_shared_though_the_array_interface_cannot_name_it():
    tensor = st.asarray(np.arange(8.0)).to("bfloat16").to(0)
    assert not hasattr(tensor, "__cuda_array_interface__")
    for array in cp.from_dlpack(tensor), cp.asarray(tensor):
        assert (array.data.ptr, array.dtype) == (tensor.data_ptr, tensor.dtype)
        assert st.asarray(array).to("float32").numpy().tolist() == list(range(8))


def test_memory_outlives_its_first_owner():
    values = np.arange(1000.0)
    tensor, array = st.asarray(cp.asarray(values)), cp.asarray(st.asarray(values).to(0))
    gc.collect()
    others = cp.zeros(1000), st.zeros(1000, "float64", 0)
    assert {tensor.data_ptr, array.data.ptr}.isdisjoint({others[0].data.ptr, others[1].data_ptr})
    assert_array_equal([tensor.numpy(), array.get()], [values, values])


def test_kernels_and_ufuncs_take_a_tensor():
    kernel = cp.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")
    tensor = st.asarray(np.arange(8, dtype="f"), device=cp.cuda.Device(0))
    kernel((1,), (8,), (cp.asarray(tensor),))
    assert_array_equal(cp.add(tensor, 1).get(), 2 * np.arange(8) + 1)


def test_the_shims_through_ctypes_follow_the_stream(stream):
    lib, array, out = ctypes.CDLL(st.library_path()), cp.zeros(6, "f"), cp.zeros((3, 2), "f")
    source, pair, view = cp.asarray(np.arange(6, dtype="f")), ctypes.c_int64 * 2, ctypes.c_void_p()
    blob, target = st.from_blob(ctypes.c_void_p(array.data.ptr), [6], device=0, owner=array), st.asarray(out)
    two, none = ctypes.c_int64(2), ctypes.c_int64(0)
    assert not lib.aoti_torch__reinterpret_tensor(blob, two, pair(3, 2), pair(1, 3), none, ctypes.byref(view))
    transposed = st.Tensor.from_handle(view)
    target.copy_(transposed)
    hold_up(stream)
    with stream:
        array[...] = source
        assert not lib.aoti_torch_copy_(target, view, 0)
        assert_array_equal(out.get(), np.arange(6).reshape(2, 3).T)
    assert st.cuda.stream(ctypes.c_void_p(stream.ptr)).handle == stream.ptr


def test_the_current_stream_is_a_guards_or_else_cupys(stream):
    with stream, ThreadPoolExecutor(1) as other_thread:
        assert st.cuda.current_stream().handle == stream.ptr
        assert other_thread.submit(st.cuda.current_stream).result().handle == 0
        assert [st.cuda.current_stream(device).handle for device in DEVICES[1:]] == [0] * (len(DEVICES) - 1)
        for ours in st.cuda.Stream(), st.cuda.stream(0):
            with ours:
                assert st.cuda.current_stream() == ours
    assert st.cuda.current_stream().handle == 0


def test_a_tensor_that_was_wrapped_earlier_is_read_on_the_stream(model, stream):
    x, expected = example()
    source = cp.asarray(x)
    tensor = st.asarray(array := cp.zeros_like(source))
    hold_up(stream)
    with stream:
        array[...] = source
        assert_close(model(tensor).numpy(), expected)


def test_a_copy_into_an_array_comes_after_what_the_stream_has_queued(stream):
    source, array = st.asarray(cp.asarray(np.arange(64.0))), cp.empty(64)
    target = st.asarray(array)
    hold_up(stream)
    with stream:
        array.fill(0)
        target.copy_(source)
        assert_array_equal(array.get(), np.arange(64.0))


@pytest.mark.parametrize("exchange", [lambda x: x, lambda x: SimpleNamespace(**interface_of(x))])
def test_a_stream_of_ours_waits_for_cupys_and_cupys_for_ours(exchange, stream):
    source, array, out = cp.asarray(np.arange(64.0)), cp.zeros(64), st.zeros(64, "float64", 0)
    hold_up(stream)
    with stream, st.cuda.Stream() as ours:
        array[...] = source
        tensor = st.asarray(exchange(array))
        stall(ours)
        out.copy_(tensor)
        assert_array_equal(cp.from_dlpack(out).get(), np.arange(64.0))


def interface_of(array):
    return {"__cuda_array_interface__": array.__cuda_array_interface__, "owner": array}


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_model_gives_arrays_on_the_stream(cuda_graphs, stream):
    x, expected = example()
    with st.load(cuda.mlp.path, cuda_graphs=cuda_graphs) as model, stream:
        for _ in range(4):
            assert_close((model(cp.asarray(x) * 1) + 0).get(), expected)
        assert_close(model(cp.asarray(x[::-1])[::-1]).get(), expected)


@needs_two
def test_a_model_on_the_second_device():
    x, expected = example()
    with cp.cuda.Device(1), cp.cuda.Stream(non_blocking=True), st.load(cuda.mlp.path, device=1) as model:
        result = model(cp.asarray(x))
        assert result.device.id == 1
        assert_close(result.get(), expected)


def test_cupy_captures_a_call_and_a_fill(model, stream):
    x, expected = example()
    array, filled = cp.zeros(x.shape, "f"), st.zeros(3, device=0).copy_(1)
    st.cuda.synchronize()
    with stream:
        model(array)
        stream.synchronize()
        stream.begin_capture()
        result, filled[1:] = model(array), 5
        graph = stream.end_capture()
        array.set(x)
        graph.launch()
        assert_close(result.get(), expected)
        assert filled.numpy().tolist() == [1, 5, 5]


@pytest.fixture
def torchs_stream(monkeypatch):
    """torch does not run on the simulator, so there it only answers as if it had set one."""
    if control.active():
        made = st.cuda.Stream()
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: made.handle, raising=False)
        yield made.handle
    else:
        with torch.cuda.stream(made := torch.cuda.Stream()):
            yield made.cuda_stream


def test_where_both_have_set_a_stream_the_arguments_decide(model, stream, torchs_stream):
    x, expected = example()
    tensor = st.asarray(x).to(0)
    assert st.cuda.current_stream().handle == torchs_stream
    with stream:
        for call in lambda: model(tensor), lambda: model(x), tensor.clone, st.cuda.current_stream:
            with pytest.raises(st.DeviceError, match=r"each set a stream.*slimtensor\.cuda\.stream"):
                call()
        assert st.asarray(x).clone().shape == x.shape
        assert_close(model(cp.asarray(x)).get(), expected)
        assert_array_equal(st.call_op("aten::abs", cp.asarray(x)).get(), abs(x))
        with st.cuda.stream(stream):
            assert_close(model(tensor).numpy(), expected)
    with cp.cuda.Stream.from_external(st.cuda.stream(torchs_stream)):
        assert st.cuda.current_stream().handle == torchs_stream


def test_an_interrupt_while_cupy_is_asked_is_not_lost(monkeypatch):
    def interrupted(index):
        raise KeyboardInterrupt

    monkeypatch.setattr(cp.cuda, "get_current_stream", interrupted)
    with pytest.raises(KeyboardInterrupt):
        st.empty(3, device=0)
    assert st.zeros(3).clone().numpy().tolist() == [0] * 3  # on the CPU nobody is asked
    monkeypatch.undo()


def test_a_cupy_that_cannot_start_cuda_is_not_followed(monkeypatch):
    def broken(index):
        raise cp.cuda.runtime.CUDARuntimeError(35)

    monkeypatch.setattr(cp.cuda, "get_current_stream", broken)
    assert st.zeros(3, device=0).numpy().tolist() == [0] * 3


@pytest.mark.alone
def test_cupys_idle_blocks_are_freed_before_we_give_up(request):
    st.empty_cache()
    cp.get_default_memory_pool().free_all_blocks()
    room = 20 << 20 if control.active() else cp.cuda.runtime.memGetInfo()[0]
    if control.active():
        control.set_memory_limit(control.live_bytes(0) + room)
        request.addfinalizer(control.reset)
    request.addfinalizer(st.empty_cache)
    array = cp.empty(room * 3 // 4, "B")
    with pytest.raises(st.OutOfMemoryError):
        st.empty(room // 2, "uint8", 0)
    del array
    assert st.empty(room // 2, "uint8", 0).nbytes == room // 2


@needs_simulator
def test_streams_that_come_and_go_leave_nothing_behind():
    st.empty_cache()
    before = control.live()
    for _ in range(200):
        with cp.cuda.Stream(non_blocking=True):
            st.zeros(8, device=0).numpy()
    assert st.memory_stats(0).cached_bytes <= 2 * st.memory_stats(0).peak_bytes + (258 << 20)
    st.empty_cache()
    assert control.live() == before


def test_the_example():
    code = "import runpy; sys.argv.pop(0); runpy.run_path(sys.argv[0])"
    script = Path(__file__).parents[2] / "examples/beside_cupy.py"
    printed = run_python(code, script, cuda.mlp.path, first="import support.real_cupy")
    x = 2 * np.linspace(-1, 1, 256, dtype="f").reshape(32, 8).T
    assert printed.startswith("(8, 16) in ")
    assert float(printed.split()[-1]) == pytest.approx(cuda.mlp().eager(x)[-1, 0], abs=2e-4)
