// A tile is one cache line wide on both sides, and each line is read or written in one go: rows that are a
// power of two apart share a cache set, so a line that is left half done is gone before its turn comes again.
#include "cpu/transpose.h"

#include <cstring>
#include <utility>

namespace slim::cpu {
namespace {

// NOLINTBEGIN(*-c-arrays): std::array drops the attributes of a vector type
template <class T, size_t kLanes>
struct Square {
  using Vector [[gnu::vector_size(kLanes * sizeof(T))]] = T;
  Vector rows[kLanes];

  // Interleaving the upper half of the rows with the lower, log2(kLanes) times, transposes them.
  template <size_t... kLane>
  [[gnu::always_inline]] void interleave(std::index_sequence<kLane...> /*lanes*/) {
    const Square old = *this;
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes / 2; ++i) {
      const Vector& a = old.rows[i];
      const Vector& b = old.rows[i + kLanes / 2];
#ifdef __clang__
      rows[2 * i] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes)...);
      rows[2 * i + 1] = __builtin_shufflevector(a, b, (kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
#else
      rows[2 * i] = __builtin_shuffle(a, b, Vector{(kLane / 2 + kLane % 2 * kLanes)...});
      rows[2 * i + 1] = __builtin_shuffle(a, b, Vector{(kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...});
#endif
    }
  }

  [[gnu::always_inline]] void transpose(std::byte* dst, int64_t dst_pitch, const std::byte* src, int64_t src_pitch) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) {
      memcpy(&rows[i], src + i * src_pitch, sizeof(Vector));
    }
#pragma GCC unroll 4
    for (size_t round = 1; round < kLanes; round *= 2) {
      interleave(std::make_index_sequence<kLanes>());
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) {
      memcpy(dst + i * dst_pitch, &rows[i], sizeof(Vector));
    }
  }
};

template <class T, int64_t kVectorBytes>
[[gnu::always_inline]] inline void transpose_tiles(std::byte* dst, int64_t dst_pitch, const std::byte* src,
                                                   int64_t src_pitch, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kSide = kCacheLine / kSize;
  constexpr int64_t kLanes = kVectorBytes / kSize;
  Square<T, kLanes> square;
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      std::byte* to = dst + row * dst_pitch + column * kSize;
      const std::byte* from = src + column * src_pitch + row * kSize;
      for (int64_t r = kSide; r < 2 * kSide; ++r) {  // the tile below, whose stores would otherwise wait in turn
        __builtin_prefetch(to + r * dst_pitch, 1, 2);
      }
      if constexpr (kLanes == kSide) {
        square.transpose(to, dst_pitch, from, src_pitch);
      } else {
        alignas(kCacheLine) std::byte tile[kSide][kCacheLine];
        for (int64_t c = 0; c < kSide; c += kLanes) {
          for (int64_t r = 0; r < kSide; r += kLanes) {
            square.transpose(&tile[r][c * kSize], kCacheLine, from + c * src_pitch + r * kSize, src_pitch);
          }
        }
        for (int64_t r = 0; r < kSide; ++r) {
          memcpy(to + r * dst_pitch, tile[r], kCacheLine);
        }
      }
    }
  }
}
// NOLINTEND(*-c-arrays)

template <class T>
void transpose_portable(std::byte* dst, int64_t dst_pitch, const std::byte* src, int64_t src_pitch, int64_t rows,
                        int64_t columns) {
  transpose_tiles<T, 16>(dst, dst_pitch, src, src_pitch, rows, columns);
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx512f")]] void transpose_avx512(std::byte* dst, int64_t dst_pitch, const std::byte* src,
                                                 int64_t src_pitch, int64_t rows, int64_t columns) {
  transpose_tiles<T, 64>(dst, dst_pitch, src, src_pitch, rows, columns);
}
#endif

template <class T>
Transpose best_kernel() {
#ifdef __x86_64__
  if constexpr (sizeof(T) >= 4) {
    if (&isa() == &avx512::kKernels) {
      return transpose_avx512<T>;
    }
  }
#endif
  return transpose_portable<T>;
}

}  // namespace

Transpose transpose_kernel(int64_t item_size) {
  switch (item_size) {
    case 1:
      return best_kernel<uint8_t>();
    case 2:
      return best_kernel<uint16_t>();
    case 4:
      return best_kernel<uint32_t>();
    case 8:
      return best_kernel<uint64_t>();
    default:
      return nullptr;
  }
}

}  // namespace slim::cpu
