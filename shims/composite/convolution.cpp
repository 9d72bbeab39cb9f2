#include "entries/convolution.h"

#include <cmath>

#include "core/copy.h"
#include "cpu/ops/ops.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

// Integers are convolved as doubles, which is exact while no sum can reach 2^53.
void require_exact_sums(const std::array<SlimTensor, 3>& operands) {
  std::array<double, 3> largest{};
  for (size_t at = 0; at < operands.size(); ++at) {
    const SlimTensor values = operands[at].defined() ? contiguous(operands[at]) : operands[at];
    for (const double value : std::span(values.data<double>(), values.numel())) {
      largest[at] = std::max(largest[at], std::abs(value));
    }
  }
  if (largest[0] * largest[1] * static_cast<double>(operands[1].numel()) + largest[2] >= 0x1p53) {
    fail(ErrorKind::Unsupported, "the sums of this integer convolution could exceed 2^53, and would not be exact");
  }
}

}  // namespace

SlimTensor convolution(DeviceType on, const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias,
                       IntSpan stride, IntSpan padding, IntSpan dilation, bool transposed, IntSpan output_padding,
                       int64_t groups) {
  const ops::Convolution op =
      ops::check_convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups);
  if (on == DeviceType::CPU && kind_of(input.dtype()) == DTypeKind::Integer) {
    const auto wide = [](const SlimTensor& tensor) { return to(tensor, DType::Float64, kCpu); };
    const std::array operands{wide(input), wide(weight), bias != nullptr ? wide(*bias) : SlimTensor()};
    require_exact_sums(operands);
    const SlimTensor sums = convolution(on, operands[0], operands[1], bias != nullptr ? &operands[2] : nullptr, stride,
                                        padding, dilation, transposed, output_padding, groups);
    return copy_as(sums, op.out_strides, input.dtype(), kCpu);
  }
  return on == DeviceType::CPU ? cpu::convolution(op) : cuda::convolution(op);
}

}  // namespace slim::composite
