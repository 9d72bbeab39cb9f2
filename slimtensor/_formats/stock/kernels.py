"""Reads the source of a package's CPU kernels."""

import re
from collections.abc import Iterable, Iterator

_KERNEL = re.compile(r'extern "C"\s+(?:\S+\s+)??void\s+(\w+)\(')
_UNLIMITED = re.compile(r"#pragma omp parallel\b(?!.*num_threads)")


def kernel_bodies(sources: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each one's name, and its text from the first parameter on."""
    for source in sources:
        _, *pieces = _KERNEL.split(source)
        yield from zip(pieces[::2], pieces[1::2], strict=True)


def find_teams(sources: Iterable[str]) -> dict[str, int]:
    """The kernels that keep a partial result for each of a fixed number of threads, but start any number."""
    teams: dict[str, int] = {}
    for kernel, body in kernel_bodies(source for source in sources if "[tid]" in source):
        if _UNLIMITED.search(body):
            rooms = [room for array in set(re.findall(r"(\w+_arr)\[tid\]", body)) for room in _rooms(array, body)]
            teams |= {kernel: min(rooms)} if rooms else {}
    return teams


def _rooms(array: str, body: str) -> list[int]:
    """One thread fits in an array whose declaration is not understood."""
    lengths = re.findall(rf"(?:[\w>] {array}\[|\b{array} = std::make_unique<.*>\()(\w+)[\])];", body)
    return [int(n) if n.isdecimal() else 1 for n in lengths or ["1"] if n not in ("max_threads", "tid")]
