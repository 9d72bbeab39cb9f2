"""Memory, threads and the random seed."""

from typing import NamedTuple

from slimtensor._core import devices
from slimtensor._core.native import check, lib, result_of
from slimtensor.errors import InputError


class MemoryStats(NamedTuple):
    """How much memory tensors take on a device."""

    live_tensors: int  # handles, also those behind arrays and capsules made from tensors
    allocated_bytes: int
    cached_bytes: int  # free, and kept for reuse
    peak_bytes: int


def memory_stats(device: object = None) -> MemoryStats:
    """What slimtensor's allocator holds on a device, by default the CPU."""
    stats = result_of("SlimMemoryStats", lib.slim_memory_stats, *devices.parse("cpu" if device is None else device))
    return MemoryStats(*(getattr(stats, field) for field in MemoryStats._fields))


def empty_cache() -> None:
    """Give the cached memory of every device back to the system."""
    check(lib.slim_empty_cache())


def set_num_threads(n: int) -> None:
    """Set the threads of CPU operators and models for the whole process. By default, one for each usable CPU."""
    try:
        check(lib.slim_set_num_threads(n))
    except (TypeError, OverflowError):
        raise InputError(f"expected a number of threads, got {n!r}") from None


def get_num_threads() -> int:
    """The number of threads that operators and models use."""
    return int(result_of("int32_t", lib.slim_get_num_threads))


def manual_seed(seed: int) -> None:
    """Restart the random numbers of all models and devices. The sequence is not PyTorch's."""
    try:
        check(lib.slim_manual_seed(seed))
    except (TypeError, OverflowError):
        raise InputError(f"expected a seed from 0 to 2**64 - 1, got {seed!r}") from None
