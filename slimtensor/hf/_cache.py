"""The memory of a paged cache of keys and values."""

import contextlib
import heapq
import mmap
from typing import Any

import numpy as np

from slimtensor._core.dtypes import DType
from slimtensor._core.native import memory_errors
from slimtensor.errors import OutOfMemoryError
from slimtensor.tensor import empty

PAGE_TOKENS = 16
_FIRST_BYTES = 1 << 20  # a CUDA graph uses an input of this size in place
_KEPT_BYTES = 128 << 20  # a free page beyond these goes back to the system


class Page:
    """It is free again once no past has it."""

    __slots__ = ("_cache", "filled", "index")

    def __init__(self, cache: "Cache", index: int) -> None:
        self._cache, self.index = cache, index
        self.filled = 0  # the tokens that some past has in it

    def __del__(self) -> None:
        self._cache.release(self.index)


class Cache:
    """One thread at a time takes pages and uses `array`. Any thread may drop a page."""

    def __init__(self, width: int, dtype: DType, device: str) -> None:
        self._width, self._dtype, self._device = width, dtype, device
        self._page_bytes, self._count = width * dtype.itemsize, 0
        self._free: list[int] = []  # a heap, so that the pages in use stay together
        self._mapping: mmap.mmap | None = None
        self.array: Any = None  # [pages, width]

    def take(self, like: Page | None = None) -> Page:
        """An empty page, or a copy of one."""
        if not self._free:
            count = max(2 * self._count, -(-_FIRST_BYTES // self._page_bytes), 2)
            self._grow(count)
            added, self._count = range(self._count, count), count
            for index in added:
                heapq.heappush(self._free, index)
        page = Page(self, heapq.heappop(self._free))
        if like:
            self.array[page.index] = self.array[like.index]
        return page

    def release(self, index: int) -> None:
        start, end = index * self._page_bytes, (index + 1) * self._page_bytes
        start += -start % mmap.PAGESIZE
        if self._mapping and start >= _KEPT_BYTES and end - start >= mmap.PAGESIZE:
            self._mapping.madvise(mmap.MADV_DONTNEED, start, end - end % mmap.PAGESIZE - start)
        heapq.heappush(self._free, index)

    def _grow(self, count: int) -> None:
        if self._device != "cpu":
            with memory_errors():
                larger = empty((count, self._width), self._dtype, self._device)
            if self._count:
                larger[: self._count] = self.array
            self.array = larger
            return
        self.array = None
        try:
            self._mapping = self._mapped(count * self._page_bytes)
        except OSError as error:
            raise OutOfMemoryError(f"cannot have {count * self._page_bytes} bytes for the cache: {error}") from None
        finally:
            if self._mapping:
                self.array = np.frombuffer(self._mapping, self._dtype).reshape(-1, self._width)

    def _mapped(self, size: int) -> mmap.mmap:
        """The system moves a mapping without copying it, and gives it memory only where it is written."""
        if self._mapping:
            with contextlib.suppress(BufferError):  # as when a traceback holds the old array
                self._mapping.resize(size)
                return self._mapping
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        if self._mapping:
            mapping.write(self._mapping)
        return mapping
