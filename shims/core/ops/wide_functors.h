// The rarer functors, also compiled for the GPU. Generated code does these operators itself for all but complex
// numbers, so their code is small and their speed modest: each computes in int64, double or complex<double>.
#pragma once

#include <numbers>

#include "core/ops/functors.h"

#ifdef __CUDACC__
#include <cassert>
#include <cuda/std/complex>
namespace slim::ops {
namespace math = ::cuda::std;
__device__ inline void fail_division() {
  __assert_fail("division of an integer by zero", "slimtensor's kernels", 0, "");
}
}  // namespace slim::ops
#define SLIM_MATH __device__ inline
#else
#include <complex>

#include "core/error.h"
namespace slim::ops {
namespace math = std;
inline void fail_division() { fail(ErrorKind::Run, "division of an integer by zero"); }
}  // namespace slim::ops
#define SLIM_MATH inline
#endif

namespace slim::ops {

using Wide = math::complex<double>;

template <class T>
concept Integer = std::same_as<T, int64_t>;
template <class T>
concept Real = std::same_as<T, double>;
template <class T>
concept Inexact = Real<T> || std::same_as<T, Wide>;
template <class T>
concept Number = Integer<T> || Inexact<T>;

SLIM_MATH double log1p_of(double x) { return math::log1p(x); }
// The rounding of 1 + z is made up for by the ratio.
SLIM_MATH Wide log1p_of(Wide z) {
  const Wide sum = z + 1.0;
  return sum == 1.0 ? z : sum - 1.0 == z ? math::log(sum) : math::log(sum) * (z / (sum - 1.0));
}

SLIM_MATH double expm1_of(double x) { return math::expm1(x); }
SLIM_MATH Wide expm1_of(Wide z) {
  const double half = math::sin(z.imag() / 2);
  return {math::expm1(z.real()) * math::cos(z.imag()) - 2 * half * half, math::exp(z.real()) * math::sin(z.imag())};
}

SLIM_MATH int64_t negative(int64_t x) { return Multiply()(x, int64_t{-1}); }
template <Inexact T>
SLIM_MATH T negative(T x) {
  return -x;
}

SLIM_MATH Wide sign_of(Wide z) { return z == 0.0 ? z : z / math::abs(z); }
template <class T>
SLIM_MATH T sign_of(T x) {
  return T(x > 0 ? 1 : x < 0 ? -1 : 0);
}

SLIM_MATH int64_t floor_quotient(int64_t x, int64_t y) {
  if (y == 0) {
    fail_division();
    return 0;
  }
  return y == -1 ? negative(x) : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

// As Python's: from the exact remainder, as the rounded quotient may be the next whole number.
SLIM_MATH double floor_quotient(double x, double y) {
  const double rest = math::fmod(x, y);
  const double whole = math::round((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0) ? 1 : 0);
  return y == 0 ? x / y : whole == 0 ? math::copysign(0.0, x / y) : whole;
}

// A negative exponent gives the whole part of the fraction.
SLIM_MATH int64_t raised(int64_t base, int64_t exponent) {
  int64_t result = exponent < 0 && base != 1 && base != -1 ? 0 : 1;
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest /= 2, base = Multiply()(base, base)) {
    result = rest % 2 == 1 ? Multiply()(result, base) : result;
  }
  return result;
}

template <Inexact T>
SLIM_MATH T raised(T base, T exponent) {
  return exponent == T{0} ? T{1} : math::pow(base, exponent);
}

template <class T>
concept Ordered = Integer<T> || Real<T>;

#define SLIM_FUNCTOR(name, Kinds, parameters, value) \
  struct name {                                      \
    template <Kinds T>                               \
    SLIM_MATH T operator() parameters const {        \
      return value;                                  \
    }                                                \
  };
SLIM_FUNCTOR(Divide, Inexact, (T x, T y), x / y)
SLIM_FUNCTOR(FloorDivide, Ordered, (T x, T y), floor_quotient(x, y))
SLIM_FUNCTOR(Power, Number, (T x, T y), raised(x, y))
SLIM_FUNCTOR(Negate, Number, (T x), negative(x))
SLIM_FUNCTOR(Sign, Number, (T x), sign_of(x))
SLIM_FUNCTOR(Equal, Number, (T x, T y), T(x == y ? 1 : 0))
SLIM_FUNCTOR(NotEqual, Number, (T x, T y), T(x != y ? 1 : 0))
SLIM_FUNCTOR(BitAnd, Integer, (T x, T y), (x & y))
SLIM_FUNCTOR(BitOr, Integer, (T x, T y), x | y)
SLIM_FUNCTOR(ShiftLeft, Integer, (T x, T y), y < 0 || y > 63 ? 0 : x << y)
SLIM_FUNCTOR(ShiftRight, Integer, (T x, T y), x >> (y < 0 || y > 63 ? 63 : y))
SLIM_FUNCTOR(Reciprocal, Inexact, (T x), 1.0 / x)
SLIM_FUNCTOR(Exp, Inexact, (T x), math::exp(x))
SLIM_FUNCTOR(Expm1, Inexact, (T x), expm1_of(x))
SLIM_FUNCTOR(Log, Inexact, (T x), math::log(x))
SLIM_FUNCTOR(Log1p, Inexact, (T x), log1p_of(x))
SLIM_FUNCTOR(Log2, Inexact, (T x), math::log(x) / double{std::numbers::ln2})
SLIM_FUNCTOR(Log10, Inexact, (T x), math::log10(x))
SLIM_FUNCTOR(Sqrt, Inexact, (T x), math::sqrt(x))
SLIM_FUNCTOR(Rsqrt, Inexact, (T x), 1.0 / math::sqrt(x))
SLIM_FUNCTOR(Sin, Inexact, (T x), math::sin(x))
SLIM_FUNCTOR(Cos, Inexact, (T x), math::cos(x))
SLIM_FUNCTOR(Tan, Inexact, (T x), math::tan(x))
SLIM_FUNCTOR(Sinh, Inexact, (T x), math::sinh(x))
SLIM_FUNCTOR(Cosh, Inexact, (T x), math::cosh(x))
SLIM_FUNCTOR(Tanh, Inexact, (T x), math::tanh(x))
SLIM_FUNCTOR(Asin, Inexact, (T x), math::asin(x))
SLIM_FUNCTOR(Acos, Inexact, (T x), math::acos(x))
SLIM_FUNCTOR(Atan, Inexact, (T x), math::atan(x))
SLIM_FUNCTOR(Sigmoid, Inexact, (T x), 1.0 / (1.0 + math::exp(-x)))
#undef SLIM_FUNCTOR
#undef SLIM_MATH

}  // namespace slim::ops
