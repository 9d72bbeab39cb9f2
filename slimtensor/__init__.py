"""Run AOTInductor models with no PyTorch installed."""

import importlib
from typing import TYPE_CHECKING

from slimtensor import abi, cuda
from slimtensor._core.comparing import ErrorStats, error_stats
from slimtensor._core.native import include_dir, library_path
from slimtensor._ops.calling import call_op, define_op, load_library
from slimtensor._ops.kernels import register_op
from slimtensor.errors import (
    DeviceError,
    FormatError,
    InputError,
    OutOfMemoryError,
    RunError,
    SlimTensorError,
    UnsupportedError,
)
from slimtensor.exporting import export, export_all
from slimtensor.loading import load, load_all
from slimtensor.model import Model, clone_all
from slimtensor.runtime import MemoryStats, empty_cache, get_num_threads, manual_seed, memory_stats, set_num_threads
from slimtensor.signature import Dim, InputSpec, OutputSpec
from slimtensor.tensor import Tensor, asarray, empty, empty_strided, from_blob, from_dlpack, zeros

if TYPE_CHECKING:
    from slimtensor import pte
else:

    def __getattr__(name):
        if name == "pte":  # imported on first use, to keep start-up short
            return importlib.import_module("slimtensor.pte")
        raise AttributeError(f"module 'slimtensor' has no attribute {name!r}")


__version__: str = abi.ffi.string(abi.lib.slim_version()).decode()
__all__ = [
    "DeviceError",
    "Dim",
    "ErrorStats",
    "FormatError",
    "InputError",
    "InputSpec",
    "MemoryStats",
    "Model",
    "OutOfMemoryError",
    "OutputSpec",
    "RunError",
    "SlimTensorError",
    "Tensor",
    "UnsupportedError",
    "abi",
    "asarray",
    "call_op",
    "clone_all",
    "cuda",
    "define_op",
    "empty",
    "empty_cache",
    "empty_strided",
    "error_stats",
    "export",
    "export_all",
    "from_blob",
    "from_dlpack",
    "get_num_threads",
    "include_dir",
    "library_path",
    "load",
    "load_all",
    "load_library",
    "manual_seed",
    "memory_stats",
    "pte",
    "register_op",
    "set_num_threads",
    "zeros",
]
