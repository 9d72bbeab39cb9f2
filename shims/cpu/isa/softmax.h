// The softmax steps of attention. Their contracts are in cpu/kernels.h.
#pragma once

#include "cpu/isa/vector.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

template <class S>
inline constexpr S kMinusInfinity = static_cast<S>(-__builtin_inf());

// The terms of exp's series from the kPower-th on, divided by r^kPower.
template <class S, int kPower, int kLast>
SLIM_INLINE Vector<S> exp_series(Vector<S> r, double coefficient = 1) {
  if constexpr (kPower == kLast) {
    return splat(static_cast<S>(coefficient));
  } else {
    return exp_series<S, kPower + 1, kLast>(r, coefficient / (kPower + 1)) * r + static_cast<S>(coefficient);
  }
}

// e^x for x <= 0, as 2^n × e^r with |r| <= ln(2) / 2. Results that would be subnormal are 0, and NaN stays NaN.
template <class S>
SLIM_INLINE Vector<S> exp_nonpositive(Vector<S> x) {
  constexpr bool kDouble = std::is_same_v<S, double>;
  using Integers = typename VectorOf<std::conditional_t<kDouble, uint64_t, uint32_t>, kLanes<S>>::Type;
  constexpr int kMantissa = kDouble ? 52 : 23;
  constexpr S kLowest = kDouble ? -708 : -87;
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias added.
  constexpr S kRounder = kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;
  // ln(2) in two parts, the first so short that n times it is exact.
  constexpr S kLn2High = kDouble ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr auto kLn2Low = static_cast<S>(kDouble ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cf79abcap-20);
  constexpr auto kLog2E = static_cast<S>(1.4426950408889634);

  const Vector<S> clamped = larger(splat(kLowest), x);
  const Vector<S> biased = clamped * kLog2E + kRounder;
  const Vector<S> n = biased - kRounder;
  const Vector<S> r = clamped - n * kLn2High - n * kLn2Low;
  const auto power = bits_as<Vector<S>>(bits_as<Integers>(biased) << kMantissa);
  return exp_series<S, 0, kDouble ? 13 : 7>(r) * (x < kLowest ? Vector<S>{} : power);
}

// What to subtract before exp: a maximum of -infinity, where every key is masked, would give NaN.
template <class S>
SLIM_INLINE Vector<S> shift_for(Vector<S> maximum) {
  return maximum == kMinusInfinity<S> ? Vector<S>{} : maximum;
}

template <class S, int kVectors>
void softmax_vectors(std::byte* scores, int64_t keys, std::byte* maximum, std::byte* total, std::byte* out,
                     int64_t depth) {
  constexpr int64_t kRow = int64_t{kVectors} * kVectorBytes;
  Vector<S> highest[kVectors];
  __builtin_memcpy(highest, maximum, kRow);
  for (int64_t key = 0; key < keys; ++key) {
    SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      highest[v] = larger(highest[v], load<S>(scores + key * kRow + v * kVectorBytes));
    }
  }
  for (int64_t v = 0; v < kVectors; ++v) {
    const int64_t at = v * kVectorBytes;
    const Vector<S> shift = shift_for<S>(highest[v]);
    Vector<S> sum{};
    _Pragma("GCC unroll 4") for (int64_t key = 0; key < keys; ++key) {
      const Vector<S> weight = exp_nonpositive<S>(load<S>(scores + key * kRow + at) - shift);
      write(scores + key * kRow + at, weight);
      sum += weight;
    }
    const Vector<S> rescale = exp_nonpositive<S>(load<S>(maximum + at) - shift);
    write(maximum + at, highest[v]);
    write(total + at, load<S>(total + at) * rescale + sum);
    for (int64_t d = 0; d < depth; ++d) {
      write(out + d * kRow + at, load<S>(out + d * kRow + at) * rescale);
    }
  }
}

template <class S>
void softmax_columns(std::byte* scores, int64_t keys, int64_t width, std::byte* maximum, std::byte* total,
                     std::byte* out, int64_t depth) {
  const bool whole = width == kPanelVectors * kLanes<S>;
  (whole ? softmax_vectors<S, kPanelVectors> : softmax_vectors<S, kPanelVectors / 2>)(scores, keys, maximum, total, out,
                                                                                      depth);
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
    const Vector<S> weight = exp_nonpositive<S>(load<S>(scores + key * kSize<S>) - shift);
    write(scores + key * kSize<S>, weight);
    sum += weight;
  }
  write(maximum, highest);
  write(total, add_lanes<S, kLanes<S>>(sum));
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
