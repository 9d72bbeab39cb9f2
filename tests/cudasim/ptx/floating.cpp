// Floating-point arithmetic, and cvt. The approximate instructions are as exact as the host's functions.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "statement.h"

namespace cudasim::ptx {
namespace {

constexpr int kTf32Padding = 13;

float single(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
uint64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

uint64_t flushed(uint64_t bits, Format format) {
  const uint64_t sign = uint64_t{1} << (format.exponent_bits + format.fraction_bits);
  return (bits & (sign - 1)) >> format.fraction_bits == 0 ? bits & sign : bits;
}

// Applies .sat, .relu, the rounding mode and .ftz.
uint64_t write_float(double value, const Instruction& in, bool flush, bool finite = false) {
  if (in.saturate) {
    value = value > 0 ? std::min(value, 1.0) : 0;
  }
  const uint64_t bits = encode(in.relu && value <= 0 ? 0 : value, in.type.format, in.rounding, finite);
  return in.type.format == kTf32 ? bits << kTf32Padding : flush ? flushed(bits, in.type.format) : bits;
}

// Any type and any modifier. Half precision is computed in double, and then rounded.
void evaluate(Warp& warp, const Instruction& in, Mask mask, float (*narrow)(float, float, float),
              double (*wide)(double, double, double)) {
  for (const int lane : Lanes{mask}) {
    uint64_t result = 0;
    for (int shift = 0; shift < in.type.bits * in.type.count; shift += in.type.bits) {
      const auto operand = [&](int i) { return read_float(warp[in.op[i]][lane] >> shift, in.type, in.flush); };
      const double a = operand(1), b = operand(2), c = operand(3);
      result |= write_float(in.type.bits == 32 ? narrow(a, b, c) : wide(a, b, c), in, in.flush) << shift;
    }
    warp[in.op[0]][lane] = result;
  }
}

template <typename F>
void arithmetic(Warp& warp, const Instruction& in, Mask mask) {
  if (in.type.bits == 32 && !in.flush && !in.saturate) {
    map_all(warp, in, mask, [](uint64_t a, uint64_t b, uint64_t c) {
      const float result = F{}(single(a), single(b), single(c));
      return result == result ? bits_of(result) : uint64_t{0x7fffffff};
    });
  } else {
    evaluate(warp, in, mask, F{}, F{});
  }
}

template <typename T>
T smaller(T a, T b) {
  return a != a || b < a || (a == b && std::signbit(b)) ? b : a;
}

template <typename F>
constexpr NamedHandler entry(std::string_view name, F) {
  return {name, arithmetic<F>};
}

#define REAL(name, ...) \
  entry(name, []<typename T>(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { return __VA_ARGS__; })
constexpr NamedHandler kHandlers[] = {
    REAL("add", a + b),
    REAL("sub", a - b),
    REAL("mul", a* b),
    REAL("div", a / b),
    REAL("fma", std::fma(a, b, c)),
    REAL("neg", -a),
    REAL("abs", std::abs(a)),
    REAL("copysign", std::copysign(b, a)),
    REAL("min", smaller(a, b)),
    REAL("max", -smaller(-a, -b)),
    REAL("min.NaN", std::isunordered(a, b) ? a + b : smaller(a, b)),
    REAL("max.NaN", std::isunordered(a, b) ? a + b : -smaller(-a, -b)),
    REAL("rcp", 1 / a),
    REAL("sqrt", std::sqrt(a)),
    REAL("rsqrt", 1 / std::sqrt(double{a})),
    REAL("ex2", std::exp2(a)),
    REAL("lg2", std::log2(a)),
    REAL("sin", std::sin(a)),
    REAL("cos", std::cos(a)),
    REAL("tanh", std::tanh(a)),
};
#undef REAL

void with_rounding(Warp& warp, const Instruction& in, Mask mask) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int before = std::fegetround();
  std::fesetround(kModes[static_cast<int>(in.rounding)]);
  in.rounded(warp, in, mask);
  std::fesetround(before);
}

double to_integral(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::kZero:
      return std::trunc(value);
    case Rounding::kDown:
      return std::floor(value);
    case Rounding::kUp:
      return std::ceil(value);
    default:
      return std::nearbyint(value);
  }
}

__int128 saturated(__int128 value, const Type& type) {
  const __int128 end = __int128{1} << (type.bits - type.is_signed());
  return std::clamp<__int128>(value, type.is_signed() ? -end : 0, end - 1);
}

uint64_t convert_integer(const Instruction& in, uint64_t bits) {
  bits = in.source.extend(bits);
  const bool negative = in.source.is_signed() && static_cast<int64_t>(bits) < 0;
  if (!in.type.is_float()) {
    return saturated(negative ? __int128{static_cast<int64_t>(bits)} : __int128{bits}, in.type);
  }
  if (in.type.bits == 64) {  // with_rounding has set the mode
    return write_float(negative ? static_cast<double>(static_cast<int64_t>(bits)) : static_cast<double>(bits), in,
                       false);
  }
  // What a double cannot hold goes into a sticky bit, so that the value is rounded only once.
  uint64_t magnitude = negative ? -bits : bits;
  if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0) {
    magnitude = (magnitude & ~uint64_t{0x7ff}) | 0x800;
  }
  return write_float(negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude), in, false);
}

// `mode` says to round to an integral value; `flag` is .satfinite.
uint64_t convert_float(const Instruction& in, uint64_t bits) {
  double value = read_float(bits, in.source, in.flush && in.source.bits == 32);
  value = in.mode != 0 ? to_integral(value, in.rounding) : value;
  if (in.type.is_float()) {
    return write_float(value, in, in.flush && in.type.bits == 32, in.flag);
  }
  if (std::isnan(value)) {
    return in.source.bits == 64 || in.type.bits == 64 ? in.type.extend(uint64_t{1} << (in.type.bits - 1)) : 0;
  }
  return saturated(static_cast<__int128>(std::clamp(value, -0x1p65, 0x1p65)), in.type);
}

void convert(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const uint64_t a = warp[in.op[1]][lane], b = warp[in.op[2]][lane];
    uint64_t& result = warp[in.op[0]][lane];
    if (in.type.count == 1) {
      result = in.source.is_float() ? convert_float(in, a) : convert_integer(in, a);
    } else if (in.source.count == 1) {
      result = convert_float(in, a) << in.type.bits | convert_float(in, b);
    } else {
      result = convert_float(in, a >> in.source.bits) << in.type.bits | convert_float(in, a);
    }
  }
}

void resize_integer(Warp& warp, const Instruction& in, Mask mask) {
  map_all(warp, in, mask,
          [to = in.type, from = in.source](uint64_t a, uint64_t, uint64_t) { return to.extend(from.extend(a)); });
}

}  // namespace

double read_float(uint64_t bits, const Type& type, bool flush) {
  return decode(type.format == kTf32 ? bits >> kTf32Padding : flush ? flushed(bits, type.format) : bits, type.format);
}

Handler decode_floating(Statement& statement, Instruction& in) {
  Handler handler = nullptr;
  if (statement.name == "cvt" && statement.types.size() == 2) {
    const int integral = statement.take_one({"rni", "rzi", "rmi", "rpi"});
    in.mode = integral >= 0;
    in.rounding = static_cast<Rounding>(statement.take("rna") ? 4 : std::max(integral, 0));
    in.flag = statement.take("satfinite");
    handler = convert;
  } else if (in.type.is_float()) {
    const std::string name(statement.name == "mad" ? "fma" : statement.name);
    handler = find_handler(kHandlers, statement.take("NaN") ? name + ".NaN" : name);
  }
  if (handler == nullptr) {
    return nullptr;
  }
  statement.take_one({"approx", "full"});
  in.flush = statement.take("ftz");
  in.saturate = statement.take("sat");
  in.relu = statement.take("relu");
  if (const int rounding = statement.take_one({"rn", "rz", "rm", "rp"}); rounding > 0) {
    in.rounding = static_cast<Rounding>(rounding);
    in.rounded = handler;
    return with_rounding;
  }
  return !in.type.is_float() && !in.source.is_float() && !in.saturate ? resize_integer : handler;
}

}  // namespace cudasim::ptx
