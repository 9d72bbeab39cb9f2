#include "formats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cudasim {
namespace {

constexpr uint64_t ones(int count) { return (uint64_t{1} << count) - 1; }
int bias(Format format) { return static_cast<int>(ones(format.exponent_bits - 1)); }

}  // namespace

double decode(uint64_t bits, Format format) {
  if (format == kF64) {
    return std::bit_cast<double>(bits);
  }
  if (format == kF32) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  }
  const uint64_t fraction = bits & ones(format.fraction_bits);
  const uint64_t exponent = bits >> format.fraction_bits & ones(format.exponent_bits);
  double magnitude = 0;
  if (exponent == ones(format.exponent_bits) && (format.has_infinity || fraction == ones(format.fraction_bits))) {
    magnitude = fraction == 0 ? INFINITY : NAN;
  } else {
    const uint64_t scale = std::max<uint64_t>(exponent, 1) + 1023 - bias(format) - format.fraction_bits;
    magnitude = (fraction | uint64_t{exponent != 0} << format.fraction_bits) * std::bit_cast<double>(scale << 52);
  }
  return (bits >> (format.exponent_bits + format.fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

uint64_t encode(double value, Format format, Rounding rounding, bool finite) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (format == kF64) {
    return bits;
  }
  const int width = format.exponent_bits + format.fraction_bits;
  if (std::isnan(value)) {
    return ones(width);
  }
  const bool negative = std::signbit(value);
  const uint64_t sign = uint64_t{negative} << width;
  const uint64_t overflow = format.has_infinity ? ones(format.exponent_bits) << format.fraction_bits : ones(width);
  if (std::isinf(value)) {
    return sign | (overflow - finite);
  }
  const int biased = static_cast<int>(bits >> 52 & ones(11));
  const int exponent = biased - 1023 + bias(format);
  const uint64_t significand = (bits & ones(52)) | uint64_t{biased != 0} << 52;
  const int dropped = std::min(52 - format.fraction_bits + std::max(1 - exponent, 0), 62);
  const uint64_t rest = significand & ones(dropped);
  const uint64_t half = uint64_t{1} << (dropped - 1);
  // The leading one of a normal number, and any carry out of the fraction, add to the exponent field.
  uint64_t result =
      (significand >> dropped) + (static_cast<uint64_t>(std::max(exponent - 1, 0)) << format.fraction_bits);
  if (rounding == Rounding::kNearestEven) {
    result += rest > half || (rest == half && (result & 1) != 0);
  } else if (rounding == Rounding::kNearestAway) {
    result += rest >= half;
  } else if (rounding == (negative ? Rounding::kDown : Rounding::kUp)) {
    result += rest != 0;
  } else {
    finite = true;
  }
  return sign | std::min(result, overflow - finite);
}

}  // namespace cudasim
