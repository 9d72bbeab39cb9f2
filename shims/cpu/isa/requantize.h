// The results that quantized operators make of exact sums. The contract is in cpu/kernels.h.
#pragma once

#include "cpu/isa/dot.h"
#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

SLIM_INLINE int64_t size_of(DType dtype) { return dtype == DType::Float32 ? 4 : dtype == DType::BFloat16 ? 2 : 1; }

SLIM_INLINE Vector<float> load_as(DType dtype, const std::byte* from) {
  if (dtype == DType::UInt8) {
    return to_floats(sign_extend(from) & 0xff);
  }
  return dtype == DType::Float32 ? load<float>(from) : dtype == DType::Int8 ? load<int8_t>(from) : load<BFloat16>(from);
}

// Requantize's constants as vectors, made once for all rows.
struct Scalings {
  Vector<float> residual_zero, residual_scale, inverse_scale, lowest, highest;
  Words zero;

  SLIM_INLINE explicit Scalings(const Requantize& q)
      : residual_zero(settled(splat(q.residual_zero))),
        residual_scale(settled(splat(q.residual_scale))),
        inverse_scale(settled(splat(q.inverse_scale))),
        lowest(settled(splat((q.out_dtype == DType::Int8 ? -128 : 0) - q.zero))),
        highest(settled(lowest + 255)),
        zero(settled(Words{} + static_cast<uint32_t>(static_cast<int32_t>(q.zero)))) {}
};

// A vector of results, from `j` on. Unless kWhole, only `count` of them are there.
template <bool kWhole>
SLIM_INLINE void requantize_some(const std::byte* sums, const std::byte* residual, std::byte* out, int64_t j,
                                 int64_t count, const Requantize& q, const Scalings& s) {
  std::byte part[kVectorBytes] = {};
  const auto whole = [&](const std::byte* from, int64_t size) __attribute__((always_inline)) {
    return kWhole ? from + j * size : static_cast<std::byte*>(__builtin_memcpy(part, from + j * size, count * size));
  };
  const auto sum = read<Words>(whole(sums, 4));
  Vector<float> value = q.float_sums ? Vector<float>(sum) : to_floats(sum + read<Words>(q.offsets + j));
  value = value * read<Vector<float>>(q.scales + j) + read<Vector<float>>(q.bias + j);
  if (residual != nullptr) {
    value +=
        (load_as(q.residual_dtype, whole(residual, size_of(q.residual_dtype))) - s.residual_zero) * s.residual_scale;
  }
  value = activate<float>(value, q.activation);
  std::byte* to = kWhole ? out + j * size_of(q.out_dtype) : part;
  if (q.out_dtype == DType::Float32) {
    store<float>(to, value);
  } else if (q.out_dtype == DType::BFloat16) {
    store<BFloat16>(to, value);
  } else {
    value = larger(s.lowest, value * s.inverse_scale);
    store_bytes(to, Integers(Words(rounded(value > s.highest ? s.highest : value)) + s.zero));
  }
  if (!kWhole) {
    __builtin_memcpy(out + j * size_of(q.out_dtype), part, count * size_of(q.out_dtype));
  }
}

SLIM_INLINE void requantize_rows(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns,
                                 const Requantize& q) {
  constexpr int64_t kAhead = 8;
  const Scalings s(q);
  for (int64_t r = 0; r < rows; ++r, sums += sums_stride) {
    const std::byte* residual = q.residual != nullptr ? q.residual + r * q.residual_stride : nullptr;
    std::byte* out = q.out + r * q.out_stride;
    __builtin_prefetch(out + kAhead * q.out_stride, 1);
    if (residual != nullptr) {
      __builtin_prefetch(residual + kAhead * q.residual_stride);
    }
    int64_t j = 0;
    for (; j + kLanes<float> <= columns; j += kLanes<float>) {
      requantize_some<true>(sums, residual, out, j, kLanes<float>, q, s);
    }
    if (j < columns) {
      requantize_some<false>(sums, residual, out, j, columns - j, q, s);
    }
  }
}

// The usual cases, bytes with at most a ReLU and floats, each get a copy of the loop that has no choices to make.
inline void requantize(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns,
                       const Requantize& shared) {
  Requantize q = shared;
  const Activation& activation = q.activation;
  const bool idle = activation.kind == Activation::None || (activation.kind == Activation::Clamp && q.zero == 0 &&
                                                            activation.low == 0 && activation.high == kRelu.high);
  if (idle && q.out_dtype == DType::UInt8 && !q.float_sums &&
      (q.residual == nullptr || q.residual_dtype == DType::UInt8)) {
    q.activation.kind = Activation::None;
    q.out_dtype = q.residual_dtype = DType::UInt8;
    q.float_sums = false;
    requantize_rows(sums, sums_stride, rows, columns, q);
  } else if (q.out_dtype == DType::Float32 && !q.float_sums &&
             (q.residual == nullptr || q.residual_dtype == DType::Float32)) {
    const bool curved = activation.kind > Activation::Clamp;
    constexpr double kInfinity = __builtin_inf();
    q.activation =
        activation.kind == Activation::Clamp ? activation : Activation{Activation::Clamp, -kInfinity, kInfinity};
    q.activation.kind = Activation::Clamp;
    q.out_dtype = q.residual_dtype = DType::Float32;
    q.float_sums = false;
    requantize_rows(sums, sums_stride, rows, columns, q);
    if (curved) {
      activate_rows(q.out, q.out_stride, rows, columns, shared.activation);
    }
  } else {
    requantize_rows(sums, sums_stride, rows, columns, Requantize(shared));
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
