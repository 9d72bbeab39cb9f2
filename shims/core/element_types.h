// Element types that C++ lacks, and conversion between any two. Also compiled for the GPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define SLIM_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SLIM_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace slim {

template <class To, class From>
SLIM_HOST_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// What a small float does with its highest codes.
enum class Specials : uint8_t {
  Ieee,          // infinities and NaNs
  Finite,        // no infinity: overflow saturates, and all ones is NaN
  UnsignedZero,  // no infinity or negative zero: overflow gives NaN, which has the code of -0
};

// A float of at most 16 bits. Conversion from float rounds to nearest, ties to even.
template <class Bits, int kMantissa, int kBias, Specials kSpecials>
struct SmallFloat {
  Bits bits;

  SmallFloat() = default;
  SLIM_HOST_DEVICE explicit SmallFloat(float value) : bits(static_cast<Bits>(encode(value))) {}

  SLIM_HOST_DEVICE explicit operator float() const {
    const uint32_t code = bits & (kSign - 1);
    uint32_t wide = (code << kDropped) + kRebias;
    if (code < (1U << kMantissa)) {
      wide = bits_as<uint32_t>(bits_as<float>(kSubnormalUnit + code) - bits_as<float>(kSubnormalUnit));
    }
    if (code > kLargest) {
      wide = kSpecials == Specials::Ieee ? 0x7f800000U | (code << kDropped) : 0x7fc00000U;
    }
    if (kSpecials == Specials::UnsignedZero && bits == kSign) {
      wide = 0x7fc00000U;
    }
    return bits_as<float>(wide | ((bits & kSign) != 0 ? 0x80000000U : 0U));
  }

 private:
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kSign = 1U << (sizeof(Bits) * 8 - 1);
  static constexpr uint32_t kRebias = (127U - kBias) << 23;
  static constexpr uint32_t kLargest = kSpecials == Specials::Ieee     ? kSign - (1U << kMantissa) - 1
                                       : kSpecials == Specials::Finite ? kSign - 2
                                                                       : kSign - 1;
  // The float whose last place is worth one subnormal step: adding it makes the FPU do the rounding.
  static constexpr uint32_t kSubnormalUnit = kRebias + ((kDropped + 1U) << 23);

  SLIM_HOST_DEVICE static uint32_t encode(float value) {
    const uint32_t wide = bits_as<uint32_t>(value) & 0x7fffffffU;
    const uint32_t sign = (bits_as<uint32_t>(value) >> 31) * kSign;
    uint32_t code = (wide - kRebias + (1U << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1U)) >> kDropped;
    if (wide < kRebias + (1U << 23)) {
      code = bits_as<uint32_t>(bits_as<float>(wide) + bits_as<float>(kSubnormalUnit)) - kSubnormalUnit;
    }
    if constexpr (kSpecials == Specials::UnsignedZero) {
      return code > kLargest ? kSign : code == 0 ? 0 : sign | code;
    } else {
      constexpr uint32_t kOverflow = kSpecials == Specials::Ieee ? kLargest + 1 : kLargest;
      return sign | (wide > 0x7f800000U ? kSign - 1 : code > kLargest ? kOverflow : code);
    }
  }
};

using Half = SmallFloat<uint16_t, 10, 15, Specials::Ieee>;
using Float8E5M2 = SmallFloat<uint8_t, 2, 15, Specials::Ieee>;
using Float8E4M3Fn = SmallFloat<uint8_t, 3, 7, Specials::Finite>;
using Float8E5M2Fnuz = SmallFloat<uint8_t, 2, 16, Specials::UnsignedZero>;
using Float8E4M3Fnuz = SmallFloat<uint8_t, 3, 8, Specials::UnsignedZero>;

// The upper half of a float.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  SLIM_HOST_DEVICE explicit BFloat16(float value) {
    const auto wide = bits_as<uint32_t>(value);
    const bool nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(nan ? 0x7fc0U : (wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
  SLIM_HOST_DEVICE explicit operator float() const { return bits_as<float>(uint32_t{bits} << 16); }
};

// The exponent of a float: a power of two with no sign, or NaN.
struct Float8E8M0Fnu {
  uint8_t bits;

  Float8E8M0Fnu() = default;
  SLIM_HOST_DEVICE explicit Float8E8M0Fnu(float value) {
    const uint32_t wide = bits_as<uint32_t>(value) & 0x7fffffffU;
    // A tie goes up, as the hidden bit is odd, but for the subnormal that code 0 stands for.
    bits = static_cast<uint8_t>(wide >= 0x7f800000U ? 0xffU : wide == 0x400000U ? 0U : (wide + 0x400000U) >> 23);
  }
  SLIM_HOST_DEVICE explicit operator float() const {
    return bits_as<float>(bits == 0 ? 0x400000U : bits == 0xff ? 0x7fc00000U : uint32_t{bits} << 23);
  }
};

// Two 4-bit floats in a byte. They can be moved but have no single value to convert.
struct Float4Pair {
  uint8_t bits;
};

template <class T>
struct Complex {
  T real, imag;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;

// Whether T is a float type narrower than float, which computes as float.
template <class T>
inline constexpr bool kIsReducedFloat = std::is_class_v<T> && !kIsComplex<T> && !std::is_same_v<T, Float4Pair>;

// Converts as libtorch does: floats truncate towards zero, integers wrap, and the imaginary part is dropped.
template <class To, class From>
SLIM_HOST_DEVICE To convert(From from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    return {convert<decltype(To::real)>(from.real), convert<decltype(To::real)>(from.imag)};
  } else if constexpr (kIsComplex<To>) {
    return {convert<decltype(To::real)>(from), convert<decltype(To::real)>(0.0F)};
  } else if constexpr (kIsComplex<From> && std::is_same_v<To, bool>) {
    return convert<bool>(from.real) || convert<bool>(from.imag);
  } else if constexpr (kIsComplex<From>) {
    return convert<To>(from.real);
  } else if constexpr (kIsReducedFloat<From>) {
    return convert<To>(static_cast<float>(from));
  } else if constexpr (kIsReducedFloat<To>) {
    return To(static_cast<float>(from));
  } else if constexpr (std::is_same_v<To, bool>) {
    return from != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && sizeof(To) < 8) {
    return static_cast<To>(static_cast<int64_t>(from));
  } else {
    return static_cast<To>(from);
  }
}

}  // namespace slim
