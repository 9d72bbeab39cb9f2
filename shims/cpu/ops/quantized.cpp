// Every product here is a convolution over pixels whose channels are adjacent: a linear layer has one tap.
#include "cpu/ops/quantized.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "core/blocked.h"
#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/gemm/winograd.h"
#include "cpu/ops/convolution.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGrain = 1 << 15;
constexpr int64_t kVectorRoom = 16;

bool is_byte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

SlimTensor channels_last(const SlimTensor& tensor) {
  const Dims strides = channels_last_strides(tensor.sizes());
  return same_layout(tensor.sizes(), tensor.strides(), strides) ? tensor
                                                                : copy_as(tensor, strides, tensor.dtype(), kCpu);
}

// The bytes of `given` less `shift`, channels-last, with as many more channels as make `channels`.
SlimTensor shifted(const SlimTensor& given, int shift, DType dtype, int64_t channels) {
  SlimTensor input = channels_last(given);
  const int64_t own = input.size(1);
  if (input.dtype() == dtype && shift == 0 && channels == own) {
    return input;
  }
  Dims sizes = input.sizes();
  sizes[1] = channels;
  SlimTensor out = empty_strided(sizes, channels_last_strides(sizes), dtype, kCpu);
  const uint8_t flip = input.dtype() == DType::Int8 ? 128 : 0;  // which makes it unsigned
  dispatch_among<uint8_t, int16_t, float>(is_byte(dtype) ? DType::UInt8 : dtype, [&]<class T>() {
    parallel_for(input.numel() / own, kGrain / own, [&](int64_t begin, int64_t end) {
      const int64_t run = channels == own ? end - begin : 1;
      const int64_t length = run * own;
      const auto offset = static_cast<int16_t>(shift + flip);
      const uint8_t sign = flip;
      for (int64_t pixel = begin; pixel < end; pixel += run) {
        const uint8_t* __restrict from = input.data<uint8_t>() + pixel * own;
        T* __restrict to = out.data<T>() + pixel * channels;
        for (int64_t i = 0; i < length; ++i) {
          to[i] = static_cast<T>(static_cast<int16_t>((from[i] ^ sign) - offset));
        }
        std::fill(to + length, to + run * channels, T{});
      }
    });
  });
  return out;
}

// The sums of one row of int8 with each of the dense columns of `b`, which is not packed.
void dot_columns(const std::byte* row, const GemmColumns& b, std::byte* sums) {
  parallel_for(b.columns, 4 * kGrain / b.depth, [&](int64_t begin, int64_t end) {
    backends().exact->dot_columns(row, b.data + begin * b.column_stride, b.column_stride, b.depth, end - begin,
                                  sums + begin * 4);
  });
}

// Each output channel's sum of weights, as the product with a row of ones.
StorageRef weight_sums(const Backend& backend, const SlimTensor& weight, const GemmColumns& b) {
  const auto fill = [&](std::byte* sums) {
    const std::vector<std::byte> ones(b.depth, std::byte{1});
    if (!b.packed && b.batches == 1 && b.depth_stride == 1) {
      dot_columns(ones.data(), b, sums);
      return;
    }
    const int64_t start = 0;
    const GemmOutput::Take take = [&](const Sums& block) {
      std::memcpy(sums + (block.batch * b.columns + block.column) * 4, block.data, block.columns * 4);
    };
    gemm(backend, {ones.data(), 0, {1}, {0}, {&start, 1}, b.depth}, b, {{sums, 0}, 0, 0, &take});
  };
  const size_t nbytes = b.batches * b.columns * 4;
  if (is_constant(weight)) {
    return copies_of(weight).get(weight, Dims{INT64_MAX}, nbytes, std::cref(fill));
  }
  StorageRef sums = Storage::allocate(nbytes, kCpu);
  fill(sums->data());
  return sums;
}

// Gives `take` the int32 sums of (input - zero_point) × weight, which lack `offsets`, one for each output channel.
// Its columns count through all groups.
void exact_sums(const ops::Convolution& op, int zero_point, int32_t* offsets, const GemmOutput::Take& take) {
  const Backend& backend = *backends().exact;
  // What is left of the zero point in an operand of bytes.
  const auto lowest = [](DType dtype) { return dtype == DType::Int8 ? -128 : 0; };
  const int left = is_byte(backend.lhs_dtype) ? zero_point - lowest(op.input.dtype()) + lowest(backend.lhs_dtype) : 0;
  const SlimTensor input =
      shifted(op.input, zero_point - left, backend.lhs_dtype, round_up(op.input.size(1), backend.step_depth));
  const auto multiply = [&](const GemmRows& a, const GemmColumns& b) {
    if (left != 0) {
      const StorageRef sums = weight_sums(backend, op.weight, b);
      for (int64_t j = 0; j < b.batches * b.columns; ++j) {
        offsets[j] =
            static_cast<int32_t>(reinterpret_cast<const uint32_t*>(sums->data())[j] * static_cast<uint32_t>(-left));
      }
    }
    const GemmOutput::Take across_groups = [&](Sums block) {
      block.column += block.batch * b.columns;
      take(block);
    };
    convolve_rows(backend, a, b, {{}, 0, 0, &across_groups});
  };
  as_product(backend, op, input, static_cast<std::byte>(left), std::cref(multiply));
}

// Groups too narrow for a tile are convolved as float32, which holds their few products exactly.
bool suits_floats(const ops::Convolution& op) {
  constexpr int64_t kLeastChannels = 16;
  return op.groups > 1 && (op.weight.size(1) < kLeastChannels || op.weight.size(1) % 4 != 0);
}

void float_sums(const ops::Convolution& op, int zero_point, const GemmOutput::Take& take) {
  const SlimTensor input = shifted(op.input, zero_point, DType::Float32, op.input.size(1));
  const SlimTensor weight = kept_copy(op.weight, channels_last_strides(op.weight.sizes()), DType::Float32);
  const SlimTensor sums = convolution({input, weight, nullptr, op.stride, op.padding, op.dilation, false, op.groups,
                                       op.out_sizes, channels_last_strides(op.out_sizes)});
  const int64_t channels = sums.size(1);
  parallel_for(sums.numel() / channels, kGrain / channels, [&](int64_t begin, int64_t end) {
    constexpr int64_t kRows = 16;
    for (int64_t row = begin; row < end; row += kRows) {
      take({sums.bytes() + row * channels * 4, channels * 4, 0, row, std::min(kRows, end - row), 0, channels});
    }
  });
}

// Matrices [rows, in] and [in, out] as the operands of a convolution.
struct OneTap {
  SlimTensor input, weight;

  OneTap(const SlimTensor& a, const SlimTensor& b) : input(unsqueeze(a, 2)), weight(unsqueeze(transpose(b, 0, 1), 2)) {}
  ops::Convolution op() const {
    return {input, weight, nullptr, {1}, {0}, {1}, false, 1, {input.size(0), weight.size(0), 1}, {}};
  }
};

void check_scaling(const char* name, DType dtype, Scaling scaling) {
  if (!is_byte(dtype) && dtype != DType::Float32 && dtype != DType::BFloat16) {
    fail(ErrorKind::Unsupported, name, " must be uint8, int8, float32 or bfloat16, got ", dtype);
  }
  const int64_t lowest = dtype == DType::Int8 ? -128 : 0;
  require(is_byte(dtype) ? scaling.zero_point >= lowest && scaling.zero_point <= lowest + 255
                         : scaling.scale == 1 && scaling.zero_point == 0,
          name, " is ", dtype, ", and cannot have the scale ", scaling.scale, " and the zero point ",
          scaling.zero_point);
}

DType check(const Quantized& q) {
  if (!is_byte(q.input.dtype()) || q.weight.dtype() != DType::Int8) {
    fail(ErrorKind::Unsupported, "the input must be uint8 or int8 and the weight int8, got ", q.input, " and ",
         q.weight);
  }
  const SlimTensor zero_points = contiguous_as(q.weight_zero_points, DType::Int64);
  if (std::ranges::any_of(std::span(zero_points.data<int64_t>(), zero_points.numel()), std::identity())) {
    fail(ErrorKind::Unsupported, "the weight's zero points must be 0; quantize it symmetrically");
  }
  const DType dtype = q.in_place ? q.other->dtype() : q.dtype.value_or(q.input.dtype());
  check_scaling("the input", q.input.dtype(), q.input_scaling);
  check_scaling("the result", dtype, q.result);
  if (q.other != nullptr) {
    check_scaling("the tensor to add", q.other->dtype(), q.other_scaling);
  }
  if (q.in_place) {
    require_writable(*q.other);
  }
  return dtype;
}

// One value, or one for each channel, times `factor`.
std::vector<float> per_channel(const char* name, const SlimTensor* given, int64_t channels, double factor) {
  std::vector<float> values(channels + kVectorRoom);
  if (given != nullptr) {
    require(given->numel() == 1 || given->numel() == channels, "expected ", name, " for each of ", channels,
            " channels, got ", *given);
    const SlimTensor floats = contiguous_as(*given, DType::Float32);
    const float* const from = floats.data<float>();
    const int64_t step = given->numel() == 1 ? 0 : 1;
    for (int64_t j = 0; j < channels; ++j) {
      values[j] = from[j * step] * static_cast<float>(factor);
    }
  }
  return values;
}

// `out` and `residual`, which may be undefined, are channels-last.
void run_into(const SlimTensor& out, const Quantized& q, const ops::Convolution& op, const SlimTensor& residual) {
  const DType dtype = out.dtype();
  const int64_t channels = op.out_sizes[1];
  const std::vector<float> scales = per_channel("a scale", &q.weight_scales, channels, q.input_scaling.scale);
  const std::vector<float> bias = per_channel("a bias", q.bias, channels, 1);
  std::vector<int32_t> offsets(channels + kVectorRoom);
  if (out.numel() == 0) {
    return;
  }
  require(op.weight.numel() > 0 && op.input.numel() > 0, "cannot apply the weight ", q.weight, " to ", q.input);
  const bool floats = suits_floats(op);
  const GemmOutput::Take take = [&](const Sums& block) {
    const int64_t at = block.row * channels + block.column;
    const int64_t other_size = residual.defined() ? residual.item_size() : 0;
    isa().requantize(
        block.data, block.stride, block.rows, block.columns,
        {&offsets[block.column], &scales[block.column], &bias[block.column], floats, q.activation,
         residual.defined() ? residual.bytes() + at * other_size : nullptr, channels * other_size, residual.dtype(),
         static_cast<float>(q.other_scaling.scale), static_cast<float>(q.other_scaling.zero_point),
         out.bytes() + at * out.item_size(), channels * out.item_size(), dtype, 1 / static_cast<float>(q.result.scale),
         static_cast<float>(q.result.zero_point)});
  };
  const auto zero_point = static_cast<int>(q.input_scaling.zero_point);
  floats ? float_sums(op, zero_point, take) : exact_sums(op, zero_point, offsets.data(), take);
}

// `other` is undefined or has the result's sizes.
SlimTensor run(const Quantized& q, const ops::Convolution& op, DType dtype, const SlimTensor& other) {
  const SlimTensor residual = other.defined() ? channels_last(other) : SlimTensor();
  const bool direct = q.in_place && !may_overlap(residual, op.input);
  SlimTensor out = direct ? residual : empty_strided(op.out_sizes, channels_last_strides(op.out_sizes), dtype, kCpu);
  run_into(out, q, op, residual);
  return out;
}

// The result, or for one in place, `other` with its values.
SlimTensor deliver(const Quantized& q, const SlimTensor& result) {
  if (q.in_place && result.bytes() != q.other->bytes()) {
    copy(*q.other, reshape(result, q.other->sizes()));
  }
  return q.in_place ? *q.other : result;
}

}  // namespace

SlimTensor quantized_linear(const Quantized& op) {
  const DType dtype = check(op);
  require(
      op.input.dim() >= 1 && op.weight.dim() == 2 && op.input.size(-1) == op.weight.size(0) && op.input.size(-1) > 0,
      "cannot apply the weight ", op.weight, " to ", op.input);
  const int64_t rows = op.input.numel() / op.input.size(-1);
  const OneTap operands(reshape(op.input, Dims{rows, op.input.size(-1)}), op.weight);
  const ops::Convolution product = operands.op();
  Dims sizes = op.input.sizes();
  sizes.back() = op.weight.size(1);
  SlimTensor other;
  if (op.other != nullptr) {
    const bool whole = op.in_place || op.other->numel() == rows * sizes.back();
    other = reshape(whole ? *op.other : expand(*op.other, sizes), product.out_sizes);
  }
  return deliver(op, reshape(run(op, product, dtype, other), sizes));
}

SlimTensor quantized_convolution(const Quantized& op, IntSpan stride, IntSpan padding, IntSpan dilation,
                                 int64_t groups) {
  const DType dtype = check(op);
  // oneDNN packs the weight of a 1-d convolution as one of height 1.
  const bool lifted = op.input.dim() == 3 && op.weight.dim() == 4 && op.weight.size(2) == 1;
  const SlimTensor weight = lifted ? select(op.weight, 2, 0) : op.weight;
  const SlimTensor as_int8(op.input.storage(), DType::Int8, op.input.sizes(), op.input.strides(),
                           op.input.storage_offset());
  const ops::Convolution c =
      ops::check_convolution(as_int8, weight, nullptr, stride, padding, dilation, false, Dims{0}, groups);
  require(op.other == nullptr || op.other->sizes() == c.out_sizes, "the tensor to add must have the sizes ",
          c.out_sizes);
  return deliver(
      op, run(op, {op.input, weight, nullptr, c.stride, c.padding, c.dilation, false, groups, c.out_sizes, {}}, dtype,
              op.other != nullptr ? *op.other : SlimTensor()));
}

SlimTensor quantized_max_pool(const ops::Pooling& op) {
  require(is_byte(op.input.dtype()), "the input must be uint8 or int8, got ", op.input);
  if (!op.channels_last || op.input.dtype() != DType::UInt8) {
    return max_pool(op)[0];
  }
  const SlimTensor input = channels_last(op.input);
  const int64_t channels = input.size(1);
  const Dims sizes{input.size(0), channels, op.axes[1].outputs, op.axes[2].outputs};
  SlimTensor out = empty_strided(sizes, channels_last_strides(sizes), DType::UInt8, kCpu);
  parallel_for(sizes[0] * sizes[2], kGrain / (channels * sizes[3] + 1), [&](int64_t begin, int64_t end) {
    const int64_t count = channels;
    for (int64_t pixel = begin * sizes[3]; pixel < end * sizes[3]; ++pixel) {
      const auto down = op.axes[1].window(pixel / sizes[3] % sizes[2]);
      const auto across = op.axes[2].window(pixel % sizes[3]);
      const int64_t top = pixel / sizes[3] / sizes[2] * input.size(2);
      uint8_t* __restrict most = out.data<uint8_t>() + pixel * count;
      std::fill_n(most, count, 0);
      for (int64_t y = down.begin; y < down.end; y += down.step) {
        for (int64_t x = across.begin; x < across.end; x += across.step) {
          const uint8_t* __restrict values = input.data<uint8_t>() + ((top + y) * input.size(3) + x) * count;
          for (int64_t i = 0; i < count; ++i) {
            most[i] = std::max(most[i], values[i]);
          }
        }
      }
    }
  });
  return out;
}

void exact_product(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b) {
  if (out.numel() == 0 || a.numel() == 0) {
    zero(out);
    return;
  }
  const bool direct = out.is_contiguous() && !may_overlap(out, a) && !may_overlap(out, b);
  const SlimTensor result = direct ? out : empty(out.sizes(), out.dtype());
  const int64_t columns = b.size(1);
  if (direct && a.size(0) == 1 && a.dtype() == DType::Int8 && b.stride(0) == 1 && !is_constant(b)) {
    dot_columns(contiguous(a).bytes(), GemmColumns::of(b), out.bytes());  // faster than packing `b`
    return;
  }
  std::vector<int32_t> offsets(columns);
  exact_sums(OneTap(a, b).op(), 0, offsets.data(), [&](const Sums& block) {
    const int64_t count = block.columns;
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto* sums = reinterpret_cast<const uint32_t*>(block.data + row * block.stride);
      uint32_t* __restrict to = result.data<uint32_t>() + (block.row + row) * columns + block.column;
      for (int64_t j = 0; j < count; ++j) {
        to[j] = sums[j] + offsets[block.column + j];
      }
    }
  });
  if (!direct) {
    copy(out, result);
  }
}

}  // namespace slim::cpu
