// A float convolution at the precision int8. The weight has a scale for each output channel. Each image gets its own
// scale and zero point as it comes, so no result depends on the rest of the batch.
#include "core/blocked.h"
#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/integer_kernels.h"
#include "cpu/ops/convolution.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/quantized.h"

namespace slim::cpu {
namespace {

constexpr int64_t kLeastChannels = 16;  // a stem has fewer, and loses the most by rounding
constexpr int64_t kRun = 1024;          // of elements that are quantized as one row
constexpr int64_t kGrain = 1 << 15;
constexpr float kLeastScaled = 1e-30F;  // so that the inverse of a scale is finite

struct RoundedWeight {
  SlimTensor values, scales;
};

// Floats to bytes: value * inverse + zero.
void quantize(const float* from, int64_t count, float inverse, float zero, DType dtype, std::byte* to) {
  static const std::vector<float> ones(2 * kRun, 1);
  static const std::vector<float> zeros(2 * kRun);
  const auto rows = [&](int64_t first, int64_t height, int64_t width) {
    integer_kernels().requantize(reinterpret_cast<const std::byte*>(from + first), kRun * sizeof(float), height, width,
                                 {reinterpret_cast<const int32_t*>(zeros.data()),
                                  ones.data(),
                                  zeros.data(),
                                  true,
                                  {},
                                  nullptr,
                                  0,
                                  dtype,
                                  1,
                                  0,
                                  to + first,
                                  kRun,
                                  dtype,
                                  inverse,
                                  zero});
  };
  rows(0, count / kRun, kRun);
  rows(count - count % kRun, count % kRun != 0 ? 1 : 0, count % kRun);
}

RoundedWeight rounded(const SlimTensor& weight) {
  const int64_t channels = weight.size(0);
  const int64_t length = weight.numel() / channels;
  const int64_t start = round_up(channels * int64_t{sizeof(float)}, kCacheLine);
  const auto fill = [&](std::byte* bytes) {
    const SlimTensor source = reads_in_parts(weight) ? weight : readable(weight);
    parallel_for(channels, kGrain / length, [&](int64_t begin, int64_t end) {
      for (int64_t channel = begin; channel < end; ++channel) {
        const SlimTensor floats = contiguous(readable(select(source, 0, channel)));
        const float* row = floats.data<float>();
        const auto [low, high] = integer_kernels().range(row, length);
        const float scale = std::max({-low, high, kLeastScaled}) / INT8_MAX + 0 * high;
        reinterpret_cast<float*>(bytes)[channel] = scale;
        quantize(row, length, 1 / scale, 0, DType::Int8, bytes + start + channel * length);
      }
    });
  };
  const StorageRef held =
      copies_of(weight).get(weight, Dims{INT64_MAX - 1}, start + weight.numel(), std::cref(fill), true);
  return {{held, DType::Int8, weight.sizes(), contiguous_strides(weight.sizes()), start},
          {held, DType::Float32, Dims{channels}, Dims{1}, 0}};
}

// `image` is dense, and `bytes` has its layout. One that is not finite gets NaN for a scale.
Scaling quantize_image(const SlimTensor& image, const SlimTensor& bytes) {
  const int64_t parts = ceil_div(image.numel(), kGrain);
  const auto each_part = [&](const auto& take) {
    parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        take(part, image.data<float>() + part * kGrain, std::min(kGrain, image.numel() - part * kGrain));
      }
    });
  };
  std::vector<float> ends(2 * parts);
  each_part([&](int64_t part, const float* from, int64_t count) {
    const FloatRange range = integer_kernels().range(from, count);
    ends[2 * part] = range.low;
    ends[2 * part + 1] = range.high;
  });
  const auto [low, high] = integer_kernels().range(ends.data(), 2 * parts);
  const float scale = std::max(high / UINT8_MAX - low / UINT8_MAX, kLeastScaled) + 0 * high;
  const float zero = std::isfinite(scale) ? std::round(-low / scale) : 0;
  each_part([&](int64_t part, const float* from, int64_t count) {
    quantize(from, count, 1 / scale, zero, DType::UInt8, bytes.bytes() + part * kGrain);
  });
  return {scale, static_cast<int64_t>(zero)};
}

SlimTensor as_pixels(const SlimTensor& image) {
  const Dims strides = channels_last_strides(image.sizes());
  return same_layout(image.sizes(), image.strides(), strides) ? image : copy_as(image, strides, image.dtype(), kCpu);
}

}  // namespace

bool convolve_rounded(const SlimTensor& out, const ops::Convolution& op, const PostOps& post) {
  if (!is_constant(op.weight) || copies_of(op.weight).precision() < Precision::Int8 || out.dtype() != DType::Float32 ||
      op.transposed || op.groups != 1 || std::min(op.weight.size(0), op.weight.size(1)) < kLeastChannels ||
      post.residual_factor != 1 || op.input.numel() == 0) {
    return false;
  }
  const RoundedWeight weight = rounded(op.weight);
  for (int64_t at = 0; at < out.size(0); ++at) {
    const SlimTensor image = as_pixels(narrow(op.input, 0, at, 1));
    const SlimTensor bytes = empty_strided(image.sizes(), channels_last_strides(image.sizes()), DType::UInt8, kCpu);
    const SlimTensor residual = post.residual != nullptr ? narrow(*post.residual, 0, at, 1) : SlimTensor();
    const SlimTensor target = narrow(out, 0, at, 1);
    const SlimTensor result = as_pixels(target);
    quantized_convolution(result,
                          {bytes,
                           quantize_image(image, bytes),
                           weight.values,
                           weight.scales,
                           weight.scales,
                           op.bias,
                           {},
                           DType::Float32,
                           post.activation,
                           residual.defined() ? &residual : nullptr},
                          op);
    if (result.bytes() != target.bytes()) {
      copy(target, result);
    }
  }
  return true;
}

}  // namespace slim::cpu
