// Exponentials and activations to about 1e-4, which is well below the rounding of bfloat16 and int8. They take a third
// of the time of those that are as exact as a float.
#pragma once

#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

inline constexpr float kLog2E = 1.44269504F;

// These functions are long chains of dependent operations, so they take each step for several vectors at once.
#define SLIM_EACH SLIM_UNROLL for (int i = 0; i < kCount; ++i)

// Replaces each x with 2^x. NaN stays NaN.
template <int kCount>
SLIM_INLINE void rough_exp2(Vector<float> (&x)[kCount]) {
  Vector<float> fraction[kCount];
#ifdef __AVX512F__
  SLIM_EACH { fraction[i] = _mm512_maskz_reduce_ps(0xffff, x[i], _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
#else
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves an integer in the low bits, with the exponent's bias
  SLIM_EACH { fraction[i] = smaller(splat(128.25F), larger(splat(-126.75F), x[i])); }
  SLIM_EACH { x[i] = settled(fraction[i] - 0.5F) + kRounder; }
  SLIM_EACH { fraction[i] -= x[i] - kRounder; }
#endif
  // Fitted to the least relative error from 0 to 1, which is 9e-5, with 1 for 0.
  Vector<float> power[kCount];
  SLIM_EACH { power[i] = settled(0.22764382F + fraction[i] * 0.07706812F); }
  SLIM_EACH { power[i] = settled(0.69511706F + fraction[i] * power[i]); }
  SLIM_EACH { power[i] = settled(1 + fraction[i] * power[i]); }
#ifdef __AVX512F__
  SLIM_EACH { x[i] = _mm512_maskz_scalef_ps(0xffff, power[i], x[i]); }
#else
  SLIM_EACH { x[i] = power[i] * Vector<float>(Words(x[i]) << 23); }
#endif
}

// Replaces each x with 1 / (1 + 2^x).
template <int kCount>
SLIM_INLINE void rough_logistic(Vector<float> (&x)[kCount]) {
  rough_exp2(x);
  SLIM_EACH { x[i] = settled(1 + x[i]); }
#ifdef __AVX512F__
  SLIM_EACH { x[i] = settled(_mm512_maskz_rcp14_ps(0xffff, x[i])); }
#else
  SLIM_EACH { x[i] = 1 / x[i]; }
#endif
}

template <Activation::Kind kKind, int kCount>
SLIM_INLINE void rough_curve(Vector<float> (&x)[kCount], float slope) {
  using A = Activation;
  Vector<float> y[kCount];
  if constexpr (kKind == A::Sigmoid || kKind == A::Swish) {
    SLIM_EACH { y[i] = splat(-kLog2E); }
  } else if constexpr (kKind == A::GeluTanh) {
    SLIM_EACH { y[i] = settled(x[i] * x[i]); }
    SLIM_EACH { y[i] = settled(-1.59576912F * kLog2E - 0.07135482F * kLog2E * y[i]); }
  } else if constexpr (kKind == A::Gelu) {  // the same form with one more term, which is within 3e-5
    Vector<float> square[kCount];
    SLIM_EACH { square[i] = settled(smaller(settled(splat(49.F)), x[i] * x[i])); }
    SLIM_EACH { y[i] = settled(-0.07401129F * kLog2E + square[i] * (7.0303e-4F * kLog2E)); }
    SLIM_EACH { y[i] = settled(-1.59501577F * kLog2E + square[i] * y[i]); }
  } else {
    SLIM_EACH { x[i] = curve<float>(x[i], kKind, slope); }
    return;
  }
  SLIM_EACH { y[i] = settled(x[i] * y[i]); }
  rough_logistic(y);
  SLIM_EACH { x[i] = kKind == A::Sigmoid ? y[i] : x[i] * y[i]; }
}

template <Activation::Kind kKind, int kCount = kPanelVectors == 4 ? 6 : 3>
void activate_roughly_as(std::byte* rows, int64_t stride, int64_t count, int64_t columns, float slope) {
  for (; count >= kCount; count -= kCount, rows += kCount * stride) {
    for (int64_t column = 0; column < columns; column += kLanes<float>) {
      const int64_t lanes = smaller(columns - column, kLanes<float>);
      Vector<float> x[kCount];
      SLIM_EACH { x[i] = Vector<float>(read_lanes(rows + i * stride + 4 * column, lanes)); }
      rough_curve<kKind>(x, slope);
      SLIM_EACH { write_lanes(rows + i * stride + 4 * column, Words(x[i]), lanes); }
    }
  }
  if constexpr (kCount > 1) {
    activate_roughly_as<kKind, 1>(rows, stride, count, columns, slope);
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
