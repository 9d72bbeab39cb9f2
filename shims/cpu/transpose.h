// Transposition of a matrix of elements that are only moved.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels.h"

namespace slim::cpu {

// dst[r][c] = src[c][r] for `rows` by `columns` of dst, both multiples of the elements in a cache line.
// Pitches are in bytes.
using Transpose = void (*)(std::byte* dst, int64_t dst_pitch, const std::byte* src, int64_t src_pitch, int64_t rows,
                           int64_t columns);

// The kernel for elements of this size; null if there is none.
Transpose transpose_kernel(int64_t item_size);

}  // namespace slim::cpu
