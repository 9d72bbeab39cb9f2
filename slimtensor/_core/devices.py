"""Between the names of devices and the ABI's pair of codes."""

from functools import lru_cache
from numbers import Integral

from slimtensor.errors import DeviceError

CPU, CUDA = 0, 1
HOST = CPU, -1


@lru_cache(maxsize=64)
def _parse_name(name: str) -> tuple[int, int]:
    kind, colon, index = name.partition(":")
    if kind == "cpu" and (not colon or index == "0"):
        return HOST
    if kind == "cuda" and (not colon or (index.isascii() and index.isdigit() and len(index) < 9)):
        return CUDA, int(index) if colon else -1
    raise DeviceError(f"unknown device {name!r}; expected 'cpu', 'cuda', 'cuda:N' or the number of a GPU")


def number_of(device: object) -> int | None:
    """That of a GPU that is given as an integer or as CuPy's Device."""
    number = getattr(device, "id", device)
    return int(number) if isinstance(number, Integral) and not isinstance(number, bool) else None


def text_of(device: object) -> str:
    return str(device) if (number := number_of(device)) is None else f"cuda:{number}"


def parse(device: object) -> tuple[int, int]:
    """The type and index of "cpu", "cuda", "cuda:1" or 1. An index of -1 means the current device."""
    return _parse_name(device if isinstance(device, str) else text_of(device))


def name_of(device_type: int, index: int) -> str:
    return "cpu" if device_type == CPU else f"cuda:{index}"
