// Packs the right operand of a product. The contract is in cpu/backends.h.
#pragma once

#include "cpu/isa/vector.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// Transposes a square of kSide × kSide units in registers. Rows from `count` on repeat the last.
template <class Unit, int kSide>
SLIM_INLINE void transpose_square(const std::byte* from, int64_t from_stride, int64_t count, int64_t ahead,
                                  std::byte* to, int64_t to_stride) {
  using V = typename VectorOf<Unit, kSide>::Type;
  constexpr std::make_integer_sequence<int, kSide> kAll;
  V rows[kSide];
  SLIM_UNROLL for (int i = 0; i < kSide; ++i) {
    rows[i] = read<V>(from);
    prefetch_far(from + ahead);
    from += i + 1 < count ? from_stride : 0;
  }
  SLIM_UNROLL for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    V next[kSide];
    SLIM_UNROLL for (int i = 0; i < kSide; i += 2) {
      next[i] = zip<0>(rows[i / 2], rows[(i + kSide) / 2], kAll);
      next[i + 1] = zip<kSide / 2>(rows[i / 2], rows[(i + kSide) / 2], kAll);
    }
    SLIM_UNROLL for (int i = 0; i < kSide; ++i) { rows[i] = next[i]; }
  }
  SLIM_UNROLL for (int i = 0; i < kSide; ++i) { write(to + i * to_stride, rows[i]); }
}

template <int kBytes>
using Bits = std::conditional_t<(kBytes <= 2), std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;

template <class Step>
void pack(const std::byte* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
          std::byte* packed) {
  using T = typename Step::Element;
  constexpr int64_t kUnit = kSize<T> * Step::kDepth;
  constexpr int64_t kSide = kLanes<T>;
  const int64_t steps = depth / Step::kDepth;
  const int64_t row_bytes = (columns + kSide - 1) / kSide * kSide * kUnit;
  if (depth_stride == kSize<T> && steps >= kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      // Prefetches the next columns, or after the last, what follows the first: the next slice of the same panel.
      const int64_t ahead = j + kSide < columns ? kSide * column_stride : steps * kUnit - j * column_stride;
      for (int64_t next = 0; next < steps; next += kSide) {
        const int64_t k = next + kSide <= steps ? next : steps - kSide;  // the last square overlaps the one before
        transpose_square<Bits<kUnit>, kSide>(b + j * column_stride + k * kUnit, column_stride, columns - j, ahead,
                                             packed + k * row_bytes + j * kUnit, row_bytes);
      }
    }
    return;
  }
  const int64_t by_vectors = column_stride == kSize<T> ? columns / kSide * kSide : 0;
  for (int64_t k = 0; k < steps; ++k, b += Step::kDepth * depth_stride, packed += row_bytes) {
    __builtin_memset(packed + row_bytes - kSide * kUnit, 0, kSide * kUnit);
    for (int64_t j = 0; j < by_vectors; j += kSide) {
      const std::byte* from = b + j * kSize<T>;
      __builtin_prefetch(from + 8 * depth_stride);
      if constexpr (Step::kDepth == 1) {
        __builtin_memcpy(packed + j * kUnit, from, kSide * kUnit);
      } else {
        using Units = typename VectorOf<Bits<kUnit>, kSide>::Type;
        Units units{};
        SLIM_UNROLL for (int i = 0; i < Step::kDepth; ++i) {
          const auto row = read<typename VectorOf<Bits<kSize<T>>, kSide>::Type>(from + i * depth_stride);
          units |= __builtin_convertvector(row, Units) << (8 * kSize<T> * i);
        }
        write(packed + j * kUnit, units);
      }
    }
    for (int64_t j = by_vectors; j < columns; ++j) {
      for (int i = 0; i < Step::kDepth; ++i) {
        __builtin_memcpy(packed + j * kUnit + i * kSize<T>, b + i * depth_stride + j * column_stride, kSize<T>);
      }
    }
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
