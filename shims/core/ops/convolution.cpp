#include "core/ops/convolution.h"

#include "core/views.h"

namespace slim::ops {
namespace {

// On the CPU, libtorch leaves float64 and small float32 volumes to a kernel that knows only the contiguous format.
bool volume_can_be_channels_last(const Convolution& op) {
  const SlimTensor& input = op.input;
  if (input.dtype() == DType::Float64) {
    return false;
  }
  constexpr int64_t kSmall = 20480;
  return !input.device().is_cpu() || input.dtype() != DType::Float32 || op.groups > 1 || input.size(0) > 1 ||
         (op.weight.size(-1) > 3 && op.weight.size(-2) > 3) || input.numel() / input.size(-1) > kSmall;
}

// On a GPU, only cuDNN gives channels-last. libtorch asks it for none in float64, and does without it where an output
// padding reaches the stride.
bool gpu_can_be_channels_last(const Convolution& op, const Dims& output_padding) {
  return op.input.dtype() != DType::Float64 && std::ranges::equal(output_padding, op.stride, std::less());
}

bool gives_channels_last(const Convolution& op, const Dims& output_padding) {
  if (op.input.numel() == 0 || (!op.input.device().is_cpu() && !gpu_can_be_channels_last(op, output_padding))) {
    return false;
  }
  if (op.input.dim() == 3) {  // computed as an image of height 1, once the input is contiguous
    return looks_channels_last(unsqueeze(op.weight, 2)) ||
           (op.input.is_contiguous() && looks_channels_last(unsqueeze(op.input, 2)));
  }
  return (looks_channels_last(op.input) || looks_channels_last(op.weight)) &&
         (op.input.dim() == 4 || volume_can_be_channels_last(op));
}

}  // namespace

Dims per_dimension(IntSpan values, int64_t count, int64_t least, const char* name) {
  constexpr int64_t kMost = INT32_MAX;
  require(values.size() == 1 || std::ssize(values) == count, name, " must have 1 or ", count, " values, got ", values);
  for (const int64_t value : values) {
    require(value >= least && value <= kMost, name, " must be from ", least, " to ", kMost, ", got ", values);
  }
  return values.size() == 1 ? Dims(count, values[0]) : Dims(values);
}

bool looks_channels_last(const SlimTensor& tensor) {
  if (tensor.stride(1) == 0 || tensor.numel() == 0) {
    return false;
  }
  int64_t least = tensor.stride(1) * tensor.size(1);
  for (int64_t dim = tensor.dim() - 1; dim > 1; --dim) {
    if (tensor.stride(dim) < least) {
      return false;
    }
    least = tensor.stride(dim) * tensor.size(dim);
  }
  return tensor.stride(0) >= least && least != tensor.stride(1);
}

Convolution check_convolution(const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias, IntSpan stride,
                              IntSpan padding, IntSpan dilation, bool transposed, IntSpan output_padding,
                              int64_t groups) {
  const int64_t space = weight.dim() - 2;
  require(space >= 1 && space <= 3 && input.dim() == weight.dim(),
          "the input and the weight must both have rank 3, 4 or 5, got ", input, " and ", weight);
  require(input.dtype() == weight.dtype(), "the input and the weight differ in dtype: ", input, " and ", weight);
  require(weight.numel() > 0, "the weight ", weight, " is empty");
  require(groups > 0 && weight.size(0) % groups == 0, "cannot split the weight ", weight, " into ", groups, " groups");
  const int64_t channels = transposed ? weight.size(0) : weight.size(1) * groups;
  const int64_t out_channels = transposed ? weight.size(1) * groups : weight.size(0);
  require(input.size(1) == channels, "the weight ", weight, " in ", groups, " groups needs an input with ", channels,
          " channels, got ", input);
  if (bias != nullptr) {
    require(bias->dim() == 1 && bias->size(0) == out_channels && bias->dtype() == input.dtype(), "the bias must be ",
            input.dtype(), "[", out_channels, "], got ", *bias);
  }
  Convolution op{input,
                 weight,
                 bias,
                 per_dimension(stride, space, 1, "stride"),
                 per_dimension(padding, space, 0, "padding"),
                 per_dimension(dilation, space, 1, "dilation"),
                 transposed,
                 groups,
                 {input.size(0), out_channels},
                 {}};
  const Dims extra = per_dimension(output_padding, space, 0, "output_padding");
  for (int64_t d = 0; d < space; ++d) {
    const int64_t size = input.size(d + 2);
    require(size > 0 && size <= INT32_MAX && weight.size(d + 2) <= INT32_MAX, "the input ", input, " or the weight ",
            weight, " has a dimension of space that is empty or too large");
    require(!transposed || extra[d] < std::max(op.stride[d], op.dilation[d]), "output_padding ", extra,
            " must be below the stride or the dilation");
    const int64_t reach = (weight.size(d + 2) - 1) * op.dilation[d] + 1;
    const int64_t last = transposed ? (size - 1) * op.stride[d] - 2 * op.padding[d] + reach + extra[d] - 1
                                    : size + 2 * op.padding[d] - reach;
    require(last >= 0, "the input ", input, " is too small for the weight ", weight, " with padding ", op.padding,
            " and dilation ", op.dilation);
    op.out_sizes.push_back((transposed ? last : last / op.stride[d]) + 1);
  }
  op.out_strides =
      gives_channels_last(op, extra) ? channels_last_strides(op.out_sizes) : contiguous_strides(op.out_sizes);
  return op;
}

}  // namespace slim::ops
