// What elementwise operators do with one element. Also compiled for the GPU.
//
// A functor takes int64_t, a float or a Complex. It has no overload for a kind that its operator does not support.
#pragma once

#include <cmath>
#include <concepts>

#include "core/element_types.h"

// The functors of this file.
#define SLIM_COMMON_FUNCTIONS(X) X(Add) X(Multiply) X(Magnitude) X(Angle) X(Polar) X(Where)
// Those of wide_functors.h.
// clang-format off
#define SLIM_WIDE_FUNCTIONS(X) \
  X(Divide) X(FloorDivide) X(Power) X(Negate) X(Sign) X(Equal) X(NotEqual) X(BitAnd) X(BitOr) X(ShiftLeft) \
  X(ShiftRight) X(Reciprocal) X(Exp) X(Expm1) X(Log) X(Log1p) X(Log2) X(Log10) X(Sqrt) X(Rsqrt) X(Sin) X(Cos) X(Tan) \
  X(Sinh) X(Cosh) X(Tanh) X(Asin) X(Acos) X(Atan) X(Sigmoid)
// clang-format on

namespace slim::ops {

enum class Function : uint8_t {
#define SLIM_X(name) name,
  SLIM_COMMON_FUNCTIONS(SLIM_X) SLIM_WIDE_FUNCTIONS(SLIM_X)
#undef SLIM_X
};

// Integers are computed unsigned, so that they wrap.
struct Multiply {
  template <std::integral T>
  SLIM_HOST_DEVICE T operator()(T x, T y) const {
    return static_cast<int64_t>(static_cast<uint64_t>(x) * static_cast<uint64_t>(y));
  }
  template <std::floating_point T>
  SLIM_HOST_DEVICE T operator()(T x, T y) const {
    return x * y;
  }
  // Without the standard's slow recovery of infinities, which libtorch also leaves out.
  template <class T>
  SLIM_HOST_DEVICE Complex<T> operator()(Complex<T> x, Complex<T> y) const {
    return {x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real};
  }
};

// x + y * factor
struct Add {
  template <std::integral T>
  SLIM_HOST_DEVICE T operator()(T x, T y, T factor) const {
    return static_cast<int64_t>(static_cast<uint64_t>(x) + static_cast<uint64_t>(Multiply()(y, factor)));
  }
  template <std::floating_point T>
  SLIM_HOST_DEVICE T operator()(T x, T y, T factor) const {
    return x + y * factor;
  }
  template <class T>
  SLIM_HOST_DEVICE Complex<T> operator()(Complex<T> x, Complex<T> y, Complex<T> factor) const {
    y = factor.imag == 0 ? Complex<T>{y.real * factor.real, y.imag * factor.real} : Multiply()(y, factor);
    return {x.real + y.real, x.imag + y.imag};
  }
};

struct Magnitude {
  template <std::integral T>
  SLIM_HOST_DEVICE T operator()(T x) const {
    return x < 0 ? Multiply()(x, int64_t{-1}) : x;
  }
  template <std::floating_point T>
  SLIM_HOST_DEVICE T operator()(T x) const {
    return std::abs(x);
  }
  template <class T>
  SLIM_HOST_DEVICE T operator()(Complex<T> z) const {
    return std::hypot(z.real, z.imag);
  }
};

struct Angle {
  template <std::floating_point T>
  SLIM_HOST_DEVICE T operator()(T x) const {
    return x < 0 ? static_cast<T>(3.14159265358979323846) : x >= 0 ? T{0} : x;
  }
  template <class T>
  SLIM_HOST_DEVICE T operator()(Complex<T> z) const {
    return std::atan2(z.imag, z.real);
  }
};

struct Polar {
  template <std::floating_point T>
  SLIM_HOST_DEVICE Complex<T> operator()(T length, T angle) const {
    return {length * std::cos(angle), length * std::sin(angle)};
  }
};

struct Where {
  template <class T>
  SLIM_HOST_DEVICE T operator()(T condition, T x, T y) const {
    return convert<bool>(condition) ? x : y;
  }
};

// Whether the functor takes operands of the type T.
template <class Functor, class T>
concept Takes = std::invocable<Functor, T> || std::invocable<Functor, T, T> || std::invocable<Functor, T, T, T>;

// Calls the functor with as many of read(0), read(1) and read(2) as it takes.
template <class Functor, class Read>
SLIM_HOST_DEVICE auto apply_functor(const Read& read) {
  using T = decltype(read(0));
  if constexpr (std::invocable<Functor, T>) {
    return Functor()(read(0));
  } else if constexpr (std::invocable<Functor, T, T>) {
    return Functor()(read(0), read(1));
  } else {
    return Functor()(read(0), read(1), read(2));
  }
}

}  // namespace slim::ops
