// What happens to sums on their way out: scaling, additions and activations. The contracts are in cpu/kernels.h.
#pragma once

#include "cpu/isa/softmax.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// NaN stays NaN.
template <class S>
SLIM_INLINE Vector<S> clamp(Vector<S> x, S low, S high) {
  x = x < low ? splat(low) : x;
  return x > high ? splat(high) : x;
}

template <class S>
SLIM_INLINE Vector<S> exp_minus_abs(Vector<S> x) {
  Vector<S> power[] = {x > 0 ? -x : x};
  exponentiate<S>(power);
  return power[0];
}

template <class S>
SLIM_INLINE Vector<S> sigmoid(Vector<S> x) {
  const Vector<S> e = exp_minus_abs<S>(x);
  return (x > 0 ? splat(S{1}) : e) / (1 + e);
}

// Near 0, where the quotient would cancel, Taylor's series is as exact as a float.
template <class S>
SLIM_INLINE Vector<S> tanh(Vector<S> x) {
  const Vector<S> e = exp_minus_abs<S>(x + x);
  const Vector<S> far = (x > 0 ? 1 - e : e - 1) / (1 + e);
  const Vector<S> y = x * x;
  const Vector<S> near = x + x * y * (S(-1. / 3) + y * (S(2. / 15) + y * (S(-17. / 315) + y * S(62. / 2835))));
  return y < S(1. / 16) ? near : far;
}

// The normal distribution's function. For floats, formula 7.1.26 of Abramowitz and Stegun: within 1e-7.
template <class S>
SLIM_INLINE Vector<S> normal_cdf(Vector<S> x) {
  constexpr double kRootHalf = 0.7071067811865476;
  if constexpr (std::is_same_v<S, double>) {
    for (int i = 0; i < kLanes<S>; ++i) {
      x[i] = __builtin_erfc(-x[i] * kRootHalf) / 2;
    }
    return x;
  } else {
    const Vector<S> t = 1 / (1 + S(0.3275911 * kRootHalf) * (x < 0 ? -x : x));
    const Vector<S> series =
        t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
    const Vector<S> tail = series * 0.5F * exp_minus_abs<S>(x * x * 0.5F);
    return x > 0 ? 1 - tail : tail;
  }
}

template <class S>
SLIM_INLINE Vector<S> curve(Vector<S> x, Activation::Kind kind, S slope) {
  switch (kind) {
    case Activation::LeakyRelu:
      return x > 0 ? x : x * slope;
    case Activation::Sigmoid:
      return sigmoid<S>(x);
    case Activation::Swish:
      return x * sigmoid<S>(x);
    case Activation::HardSigmoid:
      return clamp<S>(x + 3, 0, 6) * S(1. / 6);
    case Activation::HardSwish:
      return x * clamp<S>(x + 3, 0, 6) * S(1. / 6);
    case Activation::Tanh:
      return tanh<S>(x);
    case Activation::Gelu:
      return x * normal_cdf<S>(x);
    case Activation::GeluTanh:  // (1 + tanh(y)) / 2 is sigmoid(2y)
      return x * sigmoid<S>(S(1.5957691216057308) * x * (1 + S(0.044715) * x * x));
    default:
      return x;
  }
}

template <class S>
[[gnu::noinline]] Vector<S> activate_curved(Vector<S> x, const Activation& activation) {
  return curve<S>(x, activation.kind, static_cast<S>(activation.slope));
}

// With the kind known to the compiler, a loop has no call and keeps its constants in registers.
template <Activation::Kind kKind>
void activate_rows_as(std::byte* rows, int64_t stride, int64_t count, int64_t columns, const Activation& activation) {
  const auto slope = static_cast<float>(activation.slope);
  for (; count > 0; --count, rows += stride) {
    int64_t j = 0;
    for (; j + kLanes<float> <= columns; j += kLanes<float>) {
      store<float>(rows + j * kSize<float>, curve<float>(load<float>(rows + j * kSize<float>), kKind, slope));
    }
    if (j < columns) {
      Vector<float> rest{};
      __builtin_memcpy(&rest, rows + j * kSize<float>, (columns - j) * kSize<float>);
      rest = activate_curved<float>(rest, activation);
      __builtin_memcpy(rows + j * kSize<float>, &rest, (columns - j) * kSize<float>);
    }
  }
}

inline void activate_rows(std::byte* rows, int64_t stride, int64_t count, int64_t columns,
                          const Activation& activation) {
  using A = Activation;
  constexpr decltype(&activate_rows) kByKind[] = {activate_rows_as<A::LeakyRelu>, activate_rows_as<A::Sigmoid>,
                                                  activate_rows_as<A::Swish>,     activate_rows_as<A::HardSigmoid>,
                                                  activate_rows_as<A::HardSwish>, activate_rows_as<A::Tanh>,
                                                  activate_rows_as<A::Gelu>,      activate_rows_as<A::GeluTanh>};
  kByKind[activation.kind - A::LeakyRelu](rows, stride, count, columns, activation);
}

template <class S>
SLIM_INLINE Vector<S> activate(Vector<S> x, const Activation& activation) {
  if (activation.kind == Activation::Clamp) {
    return clamp<S>(x, static_cast<S>(activation.low), static_cast<S>(activation.high));
  }
  return activation.kind == Activation::None ? x : activate_curved<S>(x, activation);
}

template <class T, bool kVector>
SLIM_INLINE auto load_some(const std::byte* from) {
  if constexpr (kVector) {
    return load<T>(from);
  } else {
    return load_one<T>(from);
  }
}

// Stores a vector of results, or one, `at` bytes into `out`.
template <class T, bool kVector, class V>
SLIM_INLINE void store_fused(std::byte* out, int64_t at, V value, const Fusion& fusion) {
  using S = Sum<T>;
  if (fusion.residual != nullptr) {
    value += static_cast<S>(fusion.residual_factor) * load_some<T, kVector>(fusion.residual + at);
  }
  if constexpr (kVector) {
    store<T>(out + at, activate<S>(value, fusion.activation));
  } else {
    write(out + at,
          T(fusion.activation.kind == Activation::None ? value : activate<S>(splat(value), fusion.activation)[0]));
  }
}

template <class T>
void finish(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns, const Epilogue& shared) {
  using S = Sum<T>;
  Epilogue epilogue = shared;  // which no store can change
  const bool curved = std::is_same_v<T, float> && shared.fusion.activation.kind > Activation::Clamp;
  epilogue.fusion.activation.kind = curved ? Activation::None : shared.fusion.activation.kind;
  const auto alpha = static_cast<S>(epilogue.alpha);
  const auto beta = static_cast<S>(epilogue.beta);
  for (int64_t r = 0; r < rows; ++r, sums += sums_stride) {
    const auto some = [&]<bool kVector>(int64_t j) __attribute__((always_inline)) {
      auto value = alpha * load_some<S, kVector>(sums + j * kSize<S>);
      if (epilogue.addend != nullptr) {
        value += beta * load_some<T, kVector>(epilogue.addend + r * epilogue.addend_stride + j * kSize<T>);
      }
      store_fused<T, kVector>(epilogue.out, r * epilogue.out_stride + j * kSize<T>, value, epilogue.fusion);
    };
    int64_t j = 0;
    for (; j + kLanes<T> <= columns; j += kLanes<T>) {
      some.template operator()<true>(j);
    }
    for (; j < columns; ++j) {
      some.template operator()<false>(j);
    }
  }
  if (curved) {
    activate_rows(epilogue.out, epilogue.out_stride, rows, columns, shared.fusion.activation);
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
