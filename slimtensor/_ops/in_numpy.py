"""The kernels of the rows that the table of operators marks `numpy`, by the names of their shims."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slimtensor._ops import factors, histograms, linalg, rare, statistics


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy computes little in 16-bit floats, and silently widens the rest. So they go in and out as float32."""

    def is_narrow(value: object) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16")

    def run(*args: Any, **kwargs: Any) -> Any:
        dtype = next((value.dtype for value in (*args, *kwargs.values()) if is_narrow(value)), None)
        if dtype is None:
            return function(*args, **kwargs)

        def wide(value: Any) -> Any:
            return value.astype(np.float32) if is_narrow(value) else value

        def narrow(value: Any) -> Any:
            if isinstance(value, (tuple, list)):
                return type(value)(map(narrow, value))
            return value.astype(dtype) if value.dtype == np.float32 else value

        return narrow(function(*map(wide, args), **{key: wide(value) for key, value in kwargs.items()}))

    return run


KERNELS = {
    name: _widened(kernel) for part in (factors, linalg, rare, statistics) for name, kernel in part.OPERATORS.items()
} | histograms.OPERATORS
