// The table of dtypes. Also compiled for the GPU.
#pragma once

#include <cstdint>

#include "core/element_types.h"

// X(enumerator, name, ABI code, C++ type) for each dtype that has a value.
#define SLIM_VALUE_DTYPES(X)                                   \
  X(UInt8, uint8, 0, uint8_t)                                  \
  X(Int8, int8, 1, int8_t)                                     \
  X(Int16, int16, 2, int16_t)                                  \
  X(Int32, int32, 3, int32_t)                                  \
  X(Int64, int64, 4, int64_t)                                  \
  X(Float16, float16, 5, slim::Half)                           \
  X(Float32, float32, 6, float)                                \
  X(Float64, float64, 7, double)                               \
  X(Complex32, complex32, 8, slim::Complex<slim::Half>)        \
  X(Complex64, complex64, 9, slim::Complex<float>)             \
  X(Complex128, complex128, 10, slim::Complex<double>)         \
  X(Bool, bool, 11, bool)                                      \
  X(BFloat16, bfloat16, 15, slim::BFloat16)                    \
  X(Float8E5M2, float8_e5m2, 23, slim::Float8E5M2)             \
  X(Float8E4M3Fn, float8_e4m3fn, 24, slim::Float8E4M3Fn)       \
  X(Float8E5M2Fnuz, float8_e5m2fnuz, 25, slim::Float8E5M2Fnuz) \
  X(Float8E4M3Fnuz, float8_e4m3fnuz, 26, slim::Float8E4M3Fnuz) \
  X(UInt16, uint16, 27, uint16_t)                              \
  X(UInt32, uint32, 28, uint32_t)                              \
  X(UInt64, uint64, 29, uint64_t)                              \
  X(Float8E8M0Fnu, float8_e8m0fnu, 44, slim::Float8E8M0Fnu)

#define SLIM_DTYPES(X) \
  SLIM_VALUE_DTYPES(X) \
  X(Float4Pair, float4_e2m1fn_x2, 45, slim::Float4Pair)

namespace slim {

enum class DType : int32_t {
#define SLIM_X(enumerator, name, code, type) enumerator = (code),
  SLIM_DTYPES(SLIM_X)
#undef SLIM_X
};

template <class T>
struct DTypeOf;
#define SLIM_X(enumerator, name, code, type)          \
  template <>                                         \
  struct DTypeOf<type> {                              \
    static constexpr DType value = DType::enumerator; \
  };
SLIM_DTYPES(SLIM_X)
#undef SLIM_X

template <class T>
inline constexpr DType kDTypeOf = DTypeOf<T>::value;

}  // namespace slim
