"""GPU arrays of other libraries go in and come out with no copy."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.cases import assert_close, cuda
from support.gpu import DEVICES, call, needs_cuda, needs_real_gpu, upload

import slimtensor as st

pytestmark = needs_cuda


class Producer:
    """Exports a tensor from the stream that is still filling it."""

    def __init__(self, device):
        self.stream, values = st.cuda.Stream(device), upload(torch.arange(6).reshape(2, 3), device)
        with st.cuda.stream(self.stream):
            self.tensor = values.permute(1, 0).to("float32")
            self.interface = self.tensor.__cuda_array_interface__

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        with st.cuda.stream(self.stream):
            return self.tensor.__dlpack__(**options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("other_stream", [False, True])
@pytest.mark.parametrize("protocol", [lambda p: p, lambda p: SimpleNamespace(__cuda_array_interface__=p.interface)])
def test_the_consumer_waits_for_the_producer(protocol, other_stream, device):
    producer = Producer(device)
    with st.cuda.stream(st.cuda.Stream(device) if other_stream else st.cuda.current_stream(device)):
        tensor = st.asarray(protocol(producer))
        assert (tensor.device, tensor.data_ptr, tensor.stride) == (device, producer.tensor.data_ptr, (1, 3))
        assert tensor.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_negative_strides_give_a_read_only_copy():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    held, view = st.asarray(values, device="cuda"), values[::-1, 1:, ::-2]
    address = held.data_ptr + view.ctypes.data - values.ctypes.data
    interface = {**view.__array_interface__, "data": (address, False)}
    tensor = st.asarray(SimpleNamespace(__cuda_array_interface__=interface, strides=view.strides, __dlpack__=None))
    assert (tensor.numpy().tolist(), tensor.read_only) == (view.tolist(), True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "complex32"])
def test_the_array_interface_refuses_a_dtype_that_it_cannot_name(dtype):
    with pytest.raises(BufferError, match=f"cannot name {dtype}"):
        _ = st.empty(2, dtype, "cuda").__cuda_array_interface__


def test_what_each_device_exports():
    on_gpu = upload(torch.ones(2))
    assert on_gpu.__cuda_array_interface__["stream"] == 1
    assert not hasattr(st.empty(1), "__cuda_array_interface__")
    assert st.from_dlpack(on_gpu.__dlpack__(dl_device=(1, 0))).device == "cpu"
    assert "device='cuda:0'" in repr(on_gpu)
    with pytest.raises(BufferError):
        memoryview(on_gpu)
    host = np.ones(2, np.float32)
    with pytest.raises(st.InputError, match="not in a GPU's memory"):
        st.asarray(SimpleNamespace(__cuda_array_interface__=host.__array_interface__))


def test_a_stream_of_another_library():
    stream = st.cuda.Stream()
    with st.cuda.stream(SimpleNamespace(__cuda_stream__=stream.__cuda_stream__)):
        assert st.cuda.current_stream() == stream
    with pytest.raises(st.InputError, match="expected a stream"), st.cuda.stream("fast"):
        pass


@needs_real_gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_torch_and_cupy(library):
    module = pytest.importorskip(library)
    example = cuda.mlp()
    (x,) = example.arrays()
    stream = module.cuda.Stream()
    with st.load(cuda.mlp.path) as model, module.cuda.stream(stream) if library == "torch" else stream:
        array = module.from_dlpack(st.asarray(x).to("cuda")) * 1
        assert st.asarray(array).data_ptr == array.__cuda_array_interface__["data"][0]
        result = model(array)
        assert type(result) is type(array)
        assert_close(np.float32(result.tolist()), example.eager(x))
        with st.cuda.stream(stream):
            assert_close(np.float32(model(array).tolist()), example.eager(x))
        if library == "cupy":
            assert_close(model(array[::-1]).get(), example.eager(x[::-1]))
        stream.synchronize()


@needs_real_gpu
@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_the_attention_shims_against_torchs_own_kernels(kind):
    name, (q, k, v) = f"_scaled_dot_product_{kind}_attention", torch.randn(3, 2, 128, 4, 64).half().transpose(2, 3)
    options = {
        "flash": (0.0, True, False),
        "efficient": (None, False, 0.0, True),
        "cudnn": (None, False, 0.0, True, False),
    }
    expected = getattr(torch.ops.aten, name)(q.cuda(), k.cuda(), v.cuda(), *options[kind])[0]
    result = call(f"cuda_{name}", q, k, v, *options[kind], None)[0]
    assert result.stride() == expected.stride()
    torch.testing.assert_close(result, expected.cpu(), rtol=3e-3, atol=3e-3)
