"""call_kernel.py LIBRARY: pass a NumPy array to the kernel of rms_norm.cpp, with no copy."""

import ctypes
import sys

import numpy as np

import slimtensor as st
from slimtensor.abi import ffi

address = ctypes.cast(ctypes.CDLL(sys.argv[1]).rms_norm, ctypes.c_void_p).value
kernel = ffi.cast("const char*(*)(AtenTensorHandle, float, AtenTensorHandle*)", address)


def rms_norm(matrix: st.Tensor, epsilon: float = 1e-6) -> st.Tensor:
    result = ffi.new("AtenTensorHandle*")
    if cause := kernel(matrix.handle, epsilon, result):
        raise RuntimeError(ffi.string(cause).decode())
    return st.Tensor.from_handle(result[0])


x = np.arange(12, dtype=np.float32).reshape(4, 3).T
print(rms_norm(st.asarray(x)).numpy().tolist())
