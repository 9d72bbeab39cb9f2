"""The protocols by which GPU arrays and streams are exchanged, and torch on a GPU. test_cupy.py has CuPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.cases import assert_close, cuda
from support.gpu import call, needs_cuda, needs_real_gpu, stall, upload

import slimtensor as st

pytestmark = needs_cuda


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "complex32"])
def test_there_is_no_array_interface_for_a_dtype_that_it_cannot_name(dtype):
    with pytest.raises(AttributeError, match=f"cannot name {dtype}"):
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
def test_torchs_arrays_and_its_stream():
    example = cuda.mlp()
    (x,) = example.arrays()
    with st.load(cuda.mlp.path) as model, torch.cuda.stream(stream := torch.cuda.Stream()):
        assert st.cuda.current_stream().handle == stream.cuda_stream
        wrapped = st.asarray(array := torch.zeros(x.shape, device="cuda"))
        source = torch.from_dlpack(st.asarray(x).to("cuda"))
        assert wrapped.data_ptr == array.data_ptr()
        model(wrapped)
        stall(st.cuda.current_stream())
        array.copy_(source)
        assert_close(model(wrapped).numpy(), example.eager(x))
        assert_close(model(array).cpu().numpy(), example.eager(x))
        stream.synchronize()


@needs_real_gpu
def test_a_graph_of_torchs_needs_no_guard_of_ours():
    example, graph = cuda.mlp(), torch.cuda.CUDAGraph()
    x = torch.zeros_like(example.args[0], device="cuda")
    with st.load(cuda.mlp.path) as model:
        model(x), torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            y = model(x)
        x.copy_(example.args[0])
        graph.replay()
        assert_close(y.cpu().numpy(), example.eager(*example.arrays()))
        graph.reset()


@needs_real_gpu
@pytest.mark.alone
def test_torchs_idle_blocks_are_freed_before_we_give_up(request):
    request.addfinalizer(st.empty_cache)
    room = torch.cuda.mem_get_info()[0]
    torch.empty(room * 3 // 4, dtype=torch.uint8, device="cuda")
    assert st.empty(room // 2, "uint8", "cuda").nbytes == room // 2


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
