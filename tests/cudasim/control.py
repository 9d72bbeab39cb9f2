"""Reads and steers the simulator that the process uses as its libcuda.so.1."""

import ctypes
import functools
from collections import Counter
from typing import NamedTuple

DEVICES = (0, 1)
PINNED = -1  # in place of a device
OUT_OF_MEMORY = 2
UNKNOWN_ERROR = 999


@functools.cache
def _library():
    library = ctypes.CDLL("libcuda.so.1")
    library.cudasim_statistics.restype = library.cudasim_last_report.restype = ctypes.c_char_p
    return library


def active():
    """Whether libcuda.so.1 is the simulator: False with a real driver, and with none."""
    try:
        _library()
    except (OSError, AttributeError):
        return False
    return True


def _statistics(prefix):
    rows = (line.split() for line in _library().cudasim_statistics().decode().splitlines())
    return Counter({name.removeprefix(prefix): int(value) for name, value in rows if name.startswith(prefix)})


def calls():
    """Calls since the last reset, failed ones too, by API name. Subtract two of these to see what a step did."""
    return Counter({f"cu{name}": count for name, count in _statistics("cu").items()})


def kernels():
    """Launches since the last reset, by kernel name. Those that are captured, or that a graph runs, do not count."""
    return _statistics("kernel.")


def blocks():
    """The blocks of those launches, by kernel name."""
    return _statistics("blocks.")


class Work(NamedTuple):
    """A multiply-add is two operations. Bytes are as threads ask for them, whatever a cache would serve."""

    tensor_operations: int
    other_operations: int  # on floats
    global_read: int
    global_written: int
    shared_read: int
    shared_written: int


def work(name=None):
    """What has run since the last reset: all of it, or the kernel of that name, or "cublas"."""
    rows = [(*key.rsplit(".", 1), amount) for key, amount in _statistics("work.").items()]
    return Work(
        *(sum(n for of, at, n in rows if at == str(i) and name in (None, of)) for i in range(len(Work._fields)))
    )


def graph_launches():
    return calls()["cudaGraphLaunch"]


def launches():
    return kernels().total()


def allocations():
    """Calls of cudaMalloc, cudaMallocHost and cudaHostAlloc since the last reset."""
    return _statistics("allocation").total()


class Live(NamedTuple):
    allocations: int  # on both devices, and pinned
    bytes: int
    streams: int
    events: int
    modules: int
    cublas_handles: int
    graphs: int  # executable ones too


def live():
    """What has been created and not destroyed. Two of these are equal if nothing leaked in between."""
    now = _statistics("live.")
    totals = (sum(now[f"{name}.{device}"] for device in (PINNED, *DEVICES)) for name in Live._fields[:2])
    return Live(*totals, *(now[name] for name in Live._fields[2:]))


def live_bytes(device):
    return _statistics("live.bytes.")[str(device)]


def pending():
    """Kernels, copies, fills and matrix products that are queued and have not run."""
    return _statistics("live.")["work"]


def last_report():
    """Why the simulator last refused a call or stopped a kernel."""
    return _library().cudasim_last_report().decode()


def fail_call(name, nth=1, code=UNKNOWN_ERROR):
    """Makes the nth call of `name` from now return `code` and do nothing."""
    _library().cudasim_fail(name.encode(), ctypes.c_uint64(nth), code)


def fail_allocation(nth=1):
    """Makes the nth device or pinned allocation from now run out of memory."""
    fail_call("allocation", nth, OUT_OF_MEMORY)


def set_memory_limit(size, device=None):
    for each in DEVICES if device is None else [device]:
        _library().cudasim_set_memory_limit(each, ctypes.c_uint64(size))


def set_compute_capability(major, minor, device=None):
    for each in DEVICES if device is None else [device]:
        _library().cudasim_set_compute_capability(each, 10 * major + minor)


def set_multiprocessors(count):
    _library().cudasim_set_multiprocessors(count)


def reset():
    """Clears the counters, the planned failures, the settings and a sticky error. Live objects and work stay."""
    _library().cudasim_reset()
