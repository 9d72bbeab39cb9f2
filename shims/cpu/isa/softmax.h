// The softmax steps of attention. Their contracts are in cpu/kernels.h.
#pragma once

#include "cpu/isa/vector.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

template <class S>
inline constexpr S kMinusInfinity = static_cast<S>(-__builtin_inf());

// 1 / n!
constexpr double kSeries[] = {
    1,         1,          1. / 2,      1. / 6,       1. / 24,       1. / 120,       1. / 720,
    1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};

// Fitted to the least relative error on the range of r, which is 3e-9.
constexpr double kShortSeries[] = {1, 1, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.001381456};

// Replaces each x with e^x, as 2^n × e^r with |r| <= ln(2) / 2. NaN stays NaN. Unless kWholeRange, x must be at most 0,
// and results that would be subnormal, or nearly so, are 0. Several vectors advance together, because each is one long
// chain of dependent operations.
template <class S, bool kWholeRange = false, int kCount>
SLIM_INLINE void exponentiate(Vector<S> (&x)[kCount]) {
  constexpr bool kDouble = std::is_same_v<S, double>;
  using Integers = typename VectorOf<std::conditional_t<kDouble, uint64_t, uint32_t>, kLanes<S>>::Type;
  constexpr int kMantissa = kDouble ? 52 : 23;
  // The factors are 2^(n - 1) and 2 × e^r. Unless kWholeRange, the exponent's bits of the first are 0 at this bound.
  constexpr auto kLowest = static_cast<S>(kWholeRange ? -104 : kDouble ? -708.4 : -87.3);
  static_assert(!(kWholeRange && kDouble));
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias less 1 added.
  constexpr S kRounder = kDouble ? 0x1.8p52 + 1022 : 0x1.8p23 + 126;
  // ln(2) in two parts, the first so short that n times it is exact.
  constexpr S kLn2High = kDouble ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr auto kLn2Low = static_cast<S>(kDouble ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cf79abcap-20);
  constexpr auto kLog2E = static_cast<S>(1.4426950408889634);

  constexpr int kDegree = kDouble ? 13 : 6;
  constexpr const double* kTerms = kDouble ? kSeries : kShortSeries;

  Vector<S> r[kCount];
  Vector<S> power[kCount];
  Vector<S> rest[kCount];
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    if constexpr (kWholeRange) {
      x[i] = x[i] > 89 ? splat<S>(89) : x[i];  // which still overflows
    }
    x[i] = larger(settled(splat(kLowest)), x[i]);
    const Vector<S> biased = x[i] * kLog2E + kRounder;
    const Vector<S> n = biased - kRounder;
    r[i] = x[i] - n * kLn2High - n * kLn2Low;
    auto exponent = bits_as<Integers>(biased) << kMantissa;
    if constexpr (kWholeRange) {  // 2^n may be out of range, so a part of it is a factor of its own
      const auto positive = x[i] > 0;
      exponent += positive ? Integers{} - (32U << kMantissa) : Integers{} + (32U << kMantissa);
      exponent = x[i] == kLowest ? Integers{} : exponent;  // to underflow would be slow
      rest[i] = positive ? splat<S>(0x1p32) : splat<S>(0x1p-32);
    }
    power[i] = bits_as<Vector<S>>(exponent);
    x[i] = splat(static_cast<S>(2 * kTerms[kDegree]));
  }
  SLIM_UNROLL for (int term = kDegree - 1; term >= 0; --term) {
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { x[i] = x[i] * r[i] + static_cast<S>(2 * kTerms[term]); }
  }
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    x[i] *= power[i];
    if constexpr (kWholeRange) {
      x[i] *= rest[i];
    }
  }
}

inline Vector<float> exp_floats(Vector<float> x) {
  Vector<float> values[] = {x};
  exponentiate<float, true>(values);
  return values[0];
}

// What to subtract before exp: a maximum of -infinity, where every key is masked, would give NaN.
template <class S>
SLIM_INLINE Vector<S> shift_for(Vector<S> maximum) {
  return maximum == kMinusInfinity<S> ? Vector<S>{} : maximum;
}

template <class S, int kVectors = kPanelVectors>
void softmax_columns(std::byte* scores, int64_t keys, int64_t width, std::byte* maximum, std::byte* total,
                     std::byte* out, int64_t depth) {
  if constexpr (kVectors > 1) {
    if (width < kVectors * kLanes<S>) {
      softmax_columns<S, kVectors - 1>(scores, keys, width, maximum, total, out, depth);
      return;
    }
  }
  constexpr int64_t kRow = int64_t{kVectors} * kVectorBytes;
  Vector<S> highest[kVectors];
  SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) { highest[v] = load<S>(maximum + v * kVectorBytes); }
  // Narrow rows are taken several at a time, or the processor would wait on too few chains of operations.
  constexpr int kKeys = kVectors <= 2 ? 2 : 1;
  const auto in_steps = [&](const auto& take) __attribute__((always_inline)) {
    int64_t key = 0;
    for (; key + kKeys <= keys; key += kKeys) {
      take.template operator()<kKeys>(scores + key * kRow);
    }
    if (key < keys) {
      take.template operator()<1>(scores + key * kRow);
    }
  };
  in_steps([&]<int kCount>(const std::byte* rows) __attribute__((always_inline)) {
    SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const std::byte* first = rows + v * kVectorBytes;
      highest[v] = larger(highest[v], larger(load<S>(first), load<S>(first + (kCount - 1) * kRow)));
    }
  });
  Vector<S> sums[kVectors] = {};
  in_steps([&]<int kCount>(std::byte* rows) __attribute__((always_inline)) {
    Vector<S> weights[kCount * kVectors];
    SLIM_UNROLL for (int64_t i = 0; i < kCount * kVectors; ++i) {
      weights[i] = load<S>(rows + i * kVectorBytes) - shift_for<S>(highest[i % kVectors]);
    }
    exponentiate<S>(weights);
    SLIM_UNROLL for (int64_t i = 0; i < kCount * kVectors; ++i) {
      write(rows + i * kVectorBytes, weights[i]);
      sums[i % kVectors] += weights[i];
    }
  });
  Vector<S> rescale[kVectors];
  SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    rescale[v] = load<S>(maximum + v * kVectorBytes) - shift_for<S>(highest[v]);
    write(maximum + v * kVectorBytes, highest[v]);
  }
  exponentiate<S>(rescale);
  SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    write(total + v * kVectorBytes, load<S>(total + v * kVectorBytes) * rescale[v] + sums[v]);
  }
  for (int64_t d = 0; d < depth; ++d, out += kRow) {
    SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      write(out + v * kVectorBytes, load<S>(out + v * kVectorBytes) * rescale[v]);
    }
  }
}

template <class S>
void softmax_row(std::byte* scores, int64_t keys, std::byte* maximum, std::byte* total) {
  Vector<S> lanes = splat(kMinusInfinity<S>);
  for (int64_t key = 0; key < keys; key += kLanes<S>) {
    lanes = larger(lanes, load<S>(scores + key * kSize<S>));
  }
  S highest = lanes[0];
  for (int i = 1; i < kLanes<S>; ++i) {
    highest = larger<S>(highest, lanes[i]);
  }
  const Vector<S> shift = shift_for<S>(splat(highest));
  Vector<S> sum{};
  for (int64_t key = 0; key < keys; key += kLanes<S>) {
    Vector<S> weights[] = {load<S>(scores + key * kSize<S>) - shift};
    exponentiate<S>(weights);
    write(scores + key * kSize<S>, weights[0]);
    sum += weights[0];
  }
  write(maximum, highest);
  write(total, add_lanes<S, kLanes<S>>(sum));
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
