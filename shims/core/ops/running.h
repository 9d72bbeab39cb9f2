// The scans other than the sum, for both devices. They are rare, and so compute in 64 bits.
#pragma once

#include <cmath>

#include "core/ops/functors.h"

namespace slim::ops {

enum class Running : uint8_t { Largest, Smallest, Product, LogSumExp };

// A scan's result up to some element. The index is that of an extreme.
template <class T>
struct SoFar {
  T value;
  int64_t index;
};

// Among extremes, NaN beats every number, and of equal elements the later wins.
template <class T>
SLIM_HOST_DEVICE SoFar<T> joined_runs(Running running, SoFar<T> first, SoFar<T> then) {
  const T x = first.value;
  const T y = then.value;
  if constexpr (std::is_same_v<T, double>) {
    if (running == Running::LogSumExp) {
      const double gap = x == y ? 0 : std::abs(x - y);  // also of two infinities
      return {(x > y ? x : y) + std::log1p(std::exp(-gap)), 0};
    }
  }
  if constexpr (!kIsComplex<T>) {
    if (running != Running::Product) {
      const bool wins = y != y || (running == Running::Largest ? y >= x : y <= x);  // NOLINT(misc-redundant-*): NaN
      return wins ? then : first;
    }
  }
  return {Multiply()(x, y), 0};
}

}  // namespace slim::ops
