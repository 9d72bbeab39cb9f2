"""What the CUDA tests share. They run on a GPU, or on the simulator when LD_LIBRARY_PATH selects it."""

import contextlib
import os
from ctypes import c_void_p

import pytest
import torch
from cudasim import control, harness

import slimtensor as st
from slimtensor.abi import check, ffi, lib
from support.shims import SLIM, Handle, span

DEVICES = [f"cuda:{index}" for index in range(min(st.cuda.device_count(), 2))]
if not DEVICES and "cudasim" in os.environ.get("LD_LIBRARY_PATH", ""):
    raise RuntimeError("LD_LIBRARY_PATH selects the simulator, but slimtensor finds no device")
needs_cuda = pytest.mark.skipif(not DEVICES, reason="needs a GPU or the simulator; `make test` has the simulator")
needs_two = pytest.mark.skipif(len(DEVICES) < 2, reason="needs two GPUs or the simulator")
needs_simulator = pytest.mark.skipif(not (DEVICES and control.active()), reason="needs the simulator")
needs_sm80 = pytest.mark.skipif(not DEVICES or st.cuda.compute_capability(0) < 80, reason="needs sm_80 or later")
needs_real_gpu = pytest.mark.skipif(not DEVICES or control.active(), reason="needs a real GPU")


def without_driver(folder):
    """The environment of a process in which the driver does not load, whether or not the machine has one."""
    (folder / "libcuda.so.1").write_bytes(b"")
    return {"LD_LIBRARY_PATH": str(folder)}


def _for_torch(stream):
    return torch.cuda.ExternalStream(stream.handle) if stream.handle else torch.cuda.default_stream()


def stall(stream):
    """Keeps what is queued next from running for a while. On the simulator nothing runs until it is waited for."""
    if not control.active():
        with torch.cuda.stream(_for_torch(stream)):
            torch.cuda._sleep(10**9)


def is_busy(stream):
    if control.active():
        return harness.status("cudaStreamQuery", c_void_p(stream.handle)) == harness.NOT_READY
    return not _for_torch(stream).query()


@contextlib.contextmanager
def foreign_stream():
    """The address of another library's stream. On the simulator, as with CuPy, it is destroyed with its work queued."""
    with contextlib.closing(harness.Gpu()) as gpu:
        yield gpu.stream().value if control.active() else torch.cuda.Stream().cuda_stream


class CallersGraph:
    """A graph that a caller makes in CUDA's strictest mode: through torch on a GPU, and by hand on the simulator."""

    def __init__(self):
        self.stream = st.cuda.Stream()
        self._owner = harness.Gpu() if control.active() else torch.cuda.CUDAGraph()

    @contextlib.contextmanager
    def capture(self):
        if control.active():
            capture = self._owner.capture(c_void_p(self.stream.handle))
        else:
            capture = torch.cuda.graph(self._owner, stream=_for_torch(self.stream))
        with capture as self._executable, st.cuda.stream(self.stream):
            yield

    def replay(self):
        """On the default stream."""
        if control.active():
            harness.call("cudaGraphLaunch", self._executable, None)
        else:
            self._owner.replay()

    def close(self):
        st.cuda.synchronize()
        self._owner.close() if control.active() else self._owner.reset()


def upload(tensor, device="cuda:0"):
    """A copy of a torch tensor's storage on the device, viewed as the tensor views it."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    whole = st.from_dlpack(tensor.detach().as_strided([count], [1], 0)).to(device)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def download(tensor):
    """A torch tensor with the same strides. Only its bytes are copied, so no kernel is involved."""
    flat = tensor.reinterpret([span(tensor.shape, tensor.stride)], [1]).to("cpu")
    return torch.from_dlpack(flat).clone().as_strided(tensor.shape, tensor.stride)


def another_handle(pointer):
    result = ffi.new("AtenTensorHandle*")
    check(lib.aoti_torch_new_tensor_handle(pointer, result))
    return result[0]


def call(name, *args, device="cuda:0"):
    """As shims.call, with each torch tensor placed on the device. What the shim wrote there is copied back."""
    placed = []

    def place(value):
        if isinstance(value, list | tuple):
            return [place(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return Handle(SLIM, another_handle(value.handle)) if isinstance(value, st.Tensor) else value
        placed.append((value, upload(value, device)))
        return Handle(SLIM, another_handle(placed[-1][1].handle))

    def fetch(result):
        if not isinstance(result, Handle):
            return result
        defined = SLIM.invoke("is_defined", result)
        return download(st.Tensor.from_handle(another_handle(result.pointer))) if defined else None

    results = SLIM.invoke(name, *map(place, args))
    while placed:  # place() is in a cycle, which must keep no tensor
        tensor, copy = placed.pop(0)
        count = span(tensor.shape, tensor.stride())
        tensor.detach().as_strided([count], [1]).copy_(download(copy.reinterpret([count], [1])))
    return tuple(map(fetch, results)) if isinstance(results, tuple) else fetch(results)
