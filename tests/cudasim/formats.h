// Floating-point formats that the host has no type for, and rounding into them.
#pragma once

#include <cstdint>

namespace cudasim {

enum class Rounding : uint8_t { kNearestEven, kZero, kDown, kUp, kNearestAway };

struct Format {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;
  bool operator==(const Format&) const = default;
};

inline constexpr Format kF64{11, 52}, kF32{8, 23}, kTf32{8, 10}, kF16{5, 10}, kBf16{8, 7}, kE5m2{5, 2};
inline constexpr Format kE4m3{4, 3, false};

// Bits above the format's width are ignored.
double decode(uint64_t bits, Format format);
// Rounds once. `finite` turns an overflow into the largest finite value.
uint64_t encode(double value, Format format, Rounding rounding = Rounding::kNearestEven, bool finite = false);

}  // namespace cudasim
