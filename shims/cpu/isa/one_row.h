// The loops that work on one row, such as its product with a matrix. Their contracts are in cpu/backends.h and
// cpu/kernels.h.
#pragma once

#include "cpu/isa/vector.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

template <class T>
void widen(const std::byte* elements, int64_t count, double factor, std::byte* sums) {
  using S = Sum<T>;
  const auto scale = static_cast<S>(factor);
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>) {
    write(sums + j * kSize<S>, scale * load<T>(elements + j * kSize<T>));
  }
  for (; j < count; ++j) {
    write(sums + j * kSize<S>, scale * load_one<T>(elements + j * kSize<T>));
  }
}

// The dot products of `a` with kCount columns that lie `apart` columns from each other.
template <class T, int kCount>
SLIM_INLINE void dot_some(const std::byte* a, const std::byte* b, int64_t stride, int64_t apart, int64_t depth,
                          std::byte* sums) {
  using S = Sum<T>;
  constexpr int64_t kAhead = (kCount > 2 ? 16 : 64) * kCacheLine;
  Vector<T> partial[kCount] = {};
  int64_t k = 0;
  for (; k + kLanes<T> <= depth; k += kLanes<T>) {
    const Vector<T> values = load<S>(a + k * kSize<S>);
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
      const std::byte* from = b + i * apart * stride + k * kSize<T>;
      prefetch_far(from + kAhead);
      partial[i] += values * load<T>(from);
    }
  }
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    S sum = add_lanes<S, kLanes<T>>(partial[i]);
    for (int64_t rest = k; rest < depth; ++rest) {
      sum = settled(sum + read<S>(a + rest * kSize<S>) * load_one<T>(b + i * apart * stride + rest * kSize<T>));
    }
    write(sums + i * apart * kSize<S>, sum);
  }
}

// Reads `b` as a few long streams. Two are best for memory, but keep up with it only if each load is a whole line.
template <class T>
void dot_columns(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns,
                 std::byte* sums) {
  constexpr int kStreams = kLanes<T> * kSize<T> < kCacheLine ? 4 : 2;
  const int64_t apart = columns / kStreams;
  for (int64_t j = 0; j < apart; ++j) {
    dot_some<T, kStreams>(a, b + j * stride, stride, apart, depth, sums + j * kSize<Sum<T>>);
  }
  for (int64_t j = apart * kStreams; j < columns; ++j) {
    dot_some<T, 1>(a, b + j * stride, stride, 0, depth, sums + j * kSize<Sum<T>>);
  }
}

template <class T, int kCount>
SLIM_INLINE void add_some(const std::byte* a, const std::byte* b, int64_t stride, int64_t columns, std::byte* sums) {
  using S = Sum<T>;
  S factors[kCount];
  __builtin_memcpy(factors, a, sizeof(factors));
  int64_t j = 0;
  for (; j + kLanes<T> <= columns; j += kLanes<T>) {
    Vector<T> sum{};
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { sum += factors[i] * load<T>(b + i * stride + j * kSize<T>); }
    write(sums + j * kSize<S>, sum + load<S>(sums + j * kSize<S>));
  }
  for (; j < columns; ++j) {
    S sum = 0;
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { sum += factors[i] * load_one<T>(b + i * stride + j * kSize<T>); }
    write(sums + j * kSize<S>, sum + read<S>(sums + j * kSize<S>));
  }
}

inline constexpr int kRowsAtOnce = 8;

template <class T>
void add_rows(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns, std::byte* sums) {
  constexpr int kStreams = kRowsAtOnce;
  __builtin_memset(sums, 0, columns * kSize<Sum<T>>);
  int64_t k = 0;
  for (; k + kStreams <= depth; k += kStreams) {
    add_some<T, kStreams>(a + k * kSize<Sum<T>>, b + k * stride, stride, columns, sums);
  }
  for (; k < depth; ++k) {
    add_some<T, 1>(a + k * kSize<Sum<T>>, b + k * stride, stride, columns, sums);
  }
}

inline constexpr int64_t kPanelAhead = 48 * kCacheLine;

// Each lane of dot_some() is a vector here, and a run of the panel that fits the level 1 cache serves each in turn.
template <class T>
void dot_panel(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t /*columns*/,
               std::byte* sums) {
  using S = Sum<T>;
  constexpr int64_t kCount = kLanes<T>;
  const int64_t vectors = stride / (kCount * kSize<T>);
  const int64_t whole = depth / kCount * kCount;
  const auto product = [&](int64_t k, int64_t v, Vector<T> sum) __attribute__((always_inline)) {
    return read<S>(a + k * kSize<S>) * load<T>(b + k * stride + v * kCount * kSize<T>) + sum;
  };
  const int64_t distance = larger(kPanelAhead, 4 * kCount * stride);  // the first vector reaches all through its run
  Vector<T> partial[kPanelVectors][kCount] = {};
  for (int64_t first = 0; first < whole; first += 4 * kCount) {
    for (int64_t v = 0; v < vectors; ++v) {
      Vector<T> lanes[kCount];
      SLIM_UNROLL for (int i = 0; i < kCount; ++i) { lanes[i] = partial[v][i]; }
      const std::byte* ahead = b + first * stride + distance + v * 4 * kCount * kCount * kSize<T>;
      for (int64_t k = first; k < whole && k < first + 4 * kCount; k += kCount, ahead += kCount * kCount * kSize<T>) {
        SLIM_UNROLL for (int64_t at = 0; at < kCount * kCount * kSize<T>; at += kCacheLine) {
          __builtin_prefetch(ahead + at);
        }
        SLIM_UNROLL for (int i = 0; i < kCount; ++i) { lanes[i] = product(k + i, v, lanes[i]); }
      }
      SLIM_UNROLL for (int i = 0; i < kCount; ++i) { partial[v][i] = lanes[i]; }
    }
  }
  for (int64_t v = 0; v < vectors; ++v) {
    for (int half = kCount / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) {
        partial[v][i] += partial[v][i + half];
      }
    }
    for (int64_t k = whole; k < depth; ++k) {
      partial[v][0] = product(k, v, partial[v][0]);
    }
    write(sums + v * kVectorBytes, partial[v][0]);
  }
}

template <class T>
void add_panel(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t /*columns*/,
               std::byte* sums) {
  const int64_t width = stride / kSize<T>;
  __builtin_memset(sums, 0, width * kSize<Sum<T>>);
  int64_t k = 0;
  for (; k + kRowsAtOnce <= depth; k += kRowsAtOnce) {
    for (int64_t at = k * stride; at < (k + kRowsAtOnce) * stride; at += kCacheLine) {
      __builtin_prefetch(b + at + kPanelAhead);
    }
    add_some<T, kRowsAtOnce>(a + k * kSize<Sum<T>>, b + k * stride, stride, width, sums);
  }
  for (; k < depth; ++k) {
    add_some<T, 1>(a + k * kSize<Sum<T>>, b + k * stride, stride, width, sums);
  }
}

template <class T>
void add_row(const std::byte* elements, int64_t count, double factor, std::byte* sums) {
  const auto scale = static_cast<Sum<T>>(factor);
  add_some<T, 1>(reinterpret_cast<const std::byte*>(&scale), elements, 0, count, sums);
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
