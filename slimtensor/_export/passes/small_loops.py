"""A loop that is small whatever the inputs stays on the calling thread.

Where the number of threads is left open, Inductor shares out every loop, even one over a batch norm's channels. Waking
the team then takes longer than the loop. It has no option for this.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from torch._inductor.codegen.cpp import CppKernel

_MOST_ELEMENTS = 4096


@contextlib.contextmanager
def small_loops_on_one_thread() -> Iterator[None]:
    own = CppKernel.decide_parallel_depth

    def decide(kernel: Any, *args: Any) -> Any:
        found, elements = own(kernel, *args), math.prod(kernel.call_ranges)
        small = getattr(elements, "is_number", True) and elements <= _MOST_ELEMENTS
        return dataclasses.replace(found, parallel_depth=0) if small and hasattr(found, "parallel_depth") else found

    CppKernel.decide_parallel_depth = decide
    try:
        yield
    finally:
        CppKernel.decide_parallel_depth = own
