// Sums and maxima over chosen rows, for embedding bags and pooling. Their contracts are in cpu/kernels.h.
#pragma once

#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// Sums the columns from `first` on, kCount vectors or values at a time, and moves it to the first that is left.
template <class T, bool kVector, int kCount>
SLIM_INLINE bool sum_strips(const PickedRows& p, int64_t& first, std::byte* sums) {
  constexpr int64_t kWidth = kVector ? kLanes<T> : 1;
  const auto exists = [&](int64_t index) __attribute__((always_inline)) {
    return static_cast<uint64_t>(index) < static_cast<uint64_t>(p.rows);
  };
  for (; first + kCount * kWidth <= p.columns; first += kCount * kWidth) {
    std::conditional_t<kVector, Vector<T>, Sum<T>> strip[kCount] = {};
    const std::byte* const table = p.table + first * kSize<T>;
    for (const int64_t* index = p.indices; index != p.indices + p.count; ++index) {
      if (!exists(*index)) {
        return false;
      }
      if (exists(index[p.ahead])) {
        SLIM_UNROLL for (int64_t at = 0; at < kCount * kWidth * kSize<T>; at += kCacheLine) {
          __builtin_prefetch(table + index[p.ahead] * p.stride + at);
        }
      }
      if (*index != p.padding) {
        SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
          strip[i] += load_some<T, kVector>(table + *index * p.stride + i * kWidth * kSize<T>);
        }
      }
    }
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { write(sums + (first + i * kWidth) * kSize<Sum<T>>, strip[i]); }
  }
  return true;
}

template <class T>
bool sum_rows(const PickedRows& shared, std::byte* sums) {
  const PickedRows p = shared;  // which no store can change
  int64_t first = 0;
  return sum_strips<T, true, 8>(p, first, sums) && sum_strips<T, true, 4>(p, first, sums) &&
         sum_strips<T, true, 1>(p, first, sums) && sum_strips<T, false, 1>(p, first, sums);
}

// A last vector overlaps the one before it.
template <class S>
void largest_rows(const std::byte* rows, const int64_t* which, int64_t count, int64_t columns, int64_t none,
                  std::byte* largest, int64_t* numbers) {
  using Numbers = decltype(lane_numbers<S>());
  using Number = std::conditional_t<kSize<S> == 8, int64_t, int32_t>;
  for (int64_t next = 0; next < columns; next += kLanes<S>) {
    const int64_t j = next + kLanes<S> <= columns ? next : columns - kLanes<S>;
    Vector<S> most = splat(kMinusInfinity<S>);
    Numbers where = Numbers{} + static_cast<Number>(none);
    for (int64_t i = 0; i < count; ++i) {
      const Vector<S> values = load<S>(rows + (which[i] * columns + j) * kSize<S>);
      const auto better = (values > most) | (values != values);  // NOLINT(misc-redundant-expression): NaN
      most = better ? values : most;
      where = better ? Numbers{} + static_cast<Number>(which[i]) : where;
    }
    write(largest + j * kSize<S>, most);
    const auto wide = __builtin_convertvector(where, typename VectorOf<int64_t, kLanes<S>>::Type);
    __builtin_memcpy(numbers + j, &wide, sizeof(wide));
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
