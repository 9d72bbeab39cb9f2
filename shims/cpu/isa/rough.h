// Exponentials and activations to about 1e-4, which is well below the rounding of bfloat16 and int8. They take a third
// of the time of those that are as exact as a float.
#pragma once

#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

inline constexpr float kLog2E = 1.44269504F;

// 2^x. NaN stays NaN.
SLIM_INLINE Vector<float> rough_exp2(Vector<float> x) {
  // Fitted to the least relative error from 0 to 1, which is 9e-5, with 1 for 0.
  const auto power = [](Vector<float> f) __attribute__((always_inline)) {
    return 1 + f * (0.69511706F + f * (0.22764382F + f * 0.07706812F));
  };
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(0xffff,
                                power(_mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)), x);
#else
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves an integer in the low bits, with the exponent's bias
  x = smaller(splat(128.25F), larger(splat(-126.75F), x));
  const Vector<float> biased = settled(x - 0.5F) + kRounder;
  return power(x - (biased - kRounder)) * Vector<float>(Words(biased) << 23);
#endif
}

// Writes the largest of scores that are padded to whole blocks, and returns what to subtract before exp.
SLIM_INLINE Vector<float> largest_score(const std::byte* scores, int64_t keys, float* maximum) {
  Vector<float> most[2] = {splat(kMinusInfinity<float>), splat(kMinusInfinity<float>)};
  for (int64_t k = 0; k < keys; k += 2 * kLanes<float>) {
    SLIM_UNROLL for (int64_t i = 0; i < 2; ++i) {
      most[i] = larger(load<float>(scores + 4 * k + i * kVectorBytes), most[i]);
    }
  }
  const Vector<float> all = largest_lane(larger(most[0], most[1]));
  *maximum = all[0];
  return shift_for<float>(all);
}

// 1 / (1 + 2^x)
SLIM_INLINE Vector<float> rough_logistic(Vector<float> x) {
#ifdef __AVX512F__
  return _mm512_maskz_rcp14_ps(0xffff, 1 + rough_exp2(x));
#else
  return 1 / (1 + rough_exp2(x));
#endif
}

template <Activation::Kind kKind>
SLIM_INLINE Vector<float> rough_curve(Vector<float> x, float slope) {
  if constexpr (kKind == Activation::Sigmoid) {
    return rough_logistic(x * -kLog2E);
  } else if constexpr (kKind == Activation::Swish) {
    return x * rough_logistic(x * -kLog2E);
  } else if constexpr (kKind == Activation::GeluTanh) {
    return x * rough_logistic(x * (-1.59576912F * kLog2E - 0.07135482F * kLog2E * (x * x)));
  } else if constexpr (kKind == Activation::Gelu) {  // the same form with one more term, which is within 3e-5
    const Vector<float> y = smaller(splat(49.F), x * x);
    return x * rough_logistic(x * (-1.59501577F * kLog2E + y * (-0.07401129F * kLog2E + y * (7.0303e-4F * kLog2E))));
  } else {
    return curve<float>(x, kKind, slope);
  }
}

template <Activation::Kind kKind>
void activate_roughly_as(std::byte* rows, int64_t stride, int64_t count, int64_t columns, float slope) {
  const int64_t whole = columns / kLanes<float> * kVectorBytes;
  const int64_t rest = columns % kLanes<float>;
  for (; count > 0; --count, rows += stride) {
    for (int64_t at = 0; at < whole; at += kVectorBytes) {
      write(rows + at, rough_curve<kKind>(load<float>(rows + at), slope));
    }
    if (rest > 0) {
      write_lanes(rows + whole, Words(rough_curve<kKind>(Vector<float>(read_lanes(rows + whole, rest)), slope)), rest);
    }
  }
}

// In place, for a kind after Clamp.
SLIM_INLINE void activate_roughly(std::byte* rows, int64_t stride, int64_t count, int64_t columns,
                                  const Activation& activation) {
  using A = Activation;
  static constexpr decltype(&activate_roughly_as<A::Tanh>) kByKind[] = {
      activate_roughly_as<A::LeakyRelu>,   activate_roughly_as<A::Sigmoid>,   activate_roughly_as<A::Swish>,
      activate_roughly_as<A::HardSigmoid>, activate_roughly_as<A::HardSwish>, activate_roughly_as<A::Tanh>,
      activate_roughly_as<A::Gelu>,        activate_roughly_as<A::GeluTanh>};
  kByKind[activation.kind - A::LeakyRelu](rows, stride, count, columns, static_cast<float>(activation.slope));
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
