"""Import CuPy from here, and it runs on the simulator too.

CuPy calls CUDA through the tables of function pointers that cuda.bindings exports. On the simulator their entries are
pointed at its stand-ins before CuPy reads them. Its CUB and Thrust link NVIDIA's own runtime, so they are turned off.
"""

import ctypes
import os
import sys
from pathlib import Path

from cudasim import control, harness
from packaging.version import Version

NOT_SUPPORTED = 801
_stand_ins = []


def _missing(name):
    def report():
        print(f"the simulator lacks {name}", file=sys.stderr)
        return NOT_SUPPORTED

    return ctypes.CFUNCTYPE(ctypes.c_int)(report)


def _redirect():
    from cuda.bindings import cydriver, cyruntime

    assert "cupy" not in sys.modules, "CuPy was imported before support.real_cupy"
    cache = Path(os.environ.get("SLIMTENSOR_CACHE") or Path.home() / ".cache/slimtensor") / "cupy"
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(cache))
    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for module, library in (cyruntime, harness.library("libcudart.so.13")), (cydriver, harness.library("libcuda.so.1")):
        for name, capsule in module.__pyx_capi__.items():
            _stand_ins.append(getattr(library, name, None) or _missing(name))
            set_pointer(capsule, ctypes.cast(_stand_ins[-1], ctypes.c_void_p))

    from cupy import __version__ as version
    from cupy.cuda import compiler

    assert Version(version) >= Version("14.3"), "an older CuPy links NVIDIA's runtime, and cannot use the simulator"

    def without_cache(self, options=(), *rest, compile=compiler._NVRTCProgram.compile, **more):
        return compile(self, (*options, "--no-cache"), *rest, **more)  # NVRTC's own cache is in NVIDIA's driver

    compiler._NVRTCProgram.compile = without_cache


if control.active():
    _redirect()

import cupy  # noqa: E402

__all__ = ["cupy"]
