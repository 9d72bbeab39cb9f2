"""For the tests of operators that run on either device, or on a GPU with given properties."""

import contextlib

import pytest
import torch
from cudasim import control

import slimtensor as st
from support import gpu, shims

both_devices = pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=gpu.needs_cuda)])
both_from_sm80 = pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=gpu.needs_sm80)])


def call_on(on, name, *args):
    """The shim of that name for "cpu" or "cuda"."""
    return (shims if on == "cpu" else gpu).call(f"{on}_{name}", *args)


@contextlib.contextmanager
def simulated_gpu(capability=(8, 0), processors=4):
    """The simulator with other properties, and its counters at zero."""
    if st.cuda.compute_capability(0) < 80 <= 10 * capability[0]:
        pytest.skip("the kernels for sm_75 are loaded")
    if capability < (8, 0):  # which the tests' build has no code for, so sm_80's is loaded first
        x = torch.ones(1, 8, 8, 8)
        gpu.call("cuda_convolution", x, x.mT, None, [1], [0], [1], False, [0], 1)
        gpu.call("cuda__scaled_dot_product_flash_attention", x, x, x, 0.0, False, False, None)
    control.reset()
    control.set_compute_capability(*capability)
    control.set_multiprocessors(processors)
    try:
        yield
    finally:
        control.reset()
