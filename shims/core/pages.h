// Helpers for memory that is handled by the page.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace slim {

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

inline size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

// Gives back the pages that lie wholly inside the range. A file's pages come back when next read.
inline void drop_pages(std::byte* data, size_t nbytes) {
  const size_t skip = -reinterpret_cast<uintptr_t>(data) % page_size();
  if (nbytes >= skip + page_size()) {
    madvise(data + skip, (nbytes - skip) / page_size() * page_size(), MADV_DONTNEED);
  }
}

}  // namespace slim
