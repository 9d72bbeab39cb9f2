"""python beside_cupy.py MODEL.pt2: CuPy's arrays, the shims, a kernel and a model on one stream, timed by events.

The model is one for a GPU that takes a float32 matrix of 8 × 32.
"""

import ctypes
import sys

import cupy as cp

import slimtensor as st
from slimtensor.abi import check, lib

twice = cp.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")
shims = ctypes.CDLL(st.library_path())

with st.load(sys.argv[1]) as model, cp.cuda.Stream(non_blocking=True):
    array = cp.linspace(-1, 1, 256, dtype="float32").reshape(32, 8)
    source, x = st.asarray(array), st.zeros((8, 32), device=0)  # the first is a view of the array
    check(lib.aoti_torch_copy_(x.handle, source.T.handle, 0))  # through cffi
    check(shims.aoti_torch_zero_(x[0]))  # through ctypes
    twice((1,), (x.size,), (cp.asarray(x),))
    model(x)  # the first call loads its kernels

    start = st.cuda.Event().record()
    y = model(cp.asarray(x))  # CuPy in, CuPy out
    milliseconds = start.elapsed_time(st.cuda.Event().record())
    print(f"{y.shape} in {milliseconds:.3f} ms; the last row starts with {y[-1, 0].item():.4f}")
