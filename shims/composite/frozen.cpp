#include "entries/frozen.h"

#include "cpu/ops/frozen.h"

namespace slim::composite {
namespace {

using Scalars = std::span<const double* const>;
using Name = std::optional<std::string_view>;

cpu::Activation activation(Name name, Scalars scalars, Name algorithm) {
  return cpu::activation_from_name(name.value_or("none"), scalars, algorithm.value_or(""));
}

}  // namespace

SlimTensor linear_pointwise(DeviceType, const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias,
                            std::string_view attr, Scalars scalars, Name algorithm) {
  return cpu::fused_linear(input, weight, bias, {activation(attr, scalars, algorithm)});
}

SlimTensor linear_pointwise_binary(DeviceType, const SlimTensor& input, const SlimTensor& other,
                                   const SlimTensor& weight, const SlimTensor* bias, std::string_view attr) {
  return cpu::fused_linear(input, weight, bias, {{}, &other, cpu::residual_factor_from_name(attr, {})});
}

SlimTensor mkl_linear(DeviceType, const SlimTensor& input, const SlimTensor&, const SlimTensor& plain_weight,
                      const SlimTensor* bias, int64_t) {
  return cpu::fused_linear(input, plain_weight, bias, {});
}

SlimTensor mkldnn_convolution_pointwise(DeviceType, const SlimTensor& input, const SlimTensor& weight,
                                        const SlimTensor* bias, IntSpan padding, IntSpan stride, IntSpan dilation,
                                        int64_t groups, std::string_view attr, Scalars scalars, Name algorithm) {
  // export() marks those whose result only the next convolution reads.
  const cpu::PostOps post{.activation = activation(attr, scalars, algorithm), .may_wait = algorithm == "chained"};
  return cpu::fused_convolution({input, weight, bias, padding, stride, dilation, groups, post});
}

SlimTensor mkldnn_convolution_transpose_pointwise(DeviceType, const SlimTensor& input, const SlimTensor& weight,
                                                  const SlimTensor* bias, IntSpan padding, IntSpan output_padding,
                                                  IntSpan stride, IntSpan dilation, int64_t groups,
                                                  std::string_view attr, Scalars scalars, Name algorithm) {
  return cpu::fused_transposed_convolution(
      {input, weight, bias, padding, stride, dilation, groups, {activation(attr, scalars, algorithm)}}, output_padding);
}

SlimTensor mkldnn_convolution_pointwise_binary(DeviceType, const SlimTensor& input, const SlimTensor& other,
                                               const SlimTensor& weight, const SlimTensor* bias, IntSpan padding,
                                               IntSpan stride, IntSpan dilation, int64_t groups,
                                               std::string_view binary_attr, std::optional<Scalar> alpha,
                                               Name unary_attr, Scalars unary_scalars, Name unary_algorithm) {
  const cpu::PostOps post{activation(unary_attr, unary_scalars, unary_algorithm), &other,
                          cpu::residual_factor_from_name(binary_attr, alpha.value_or(1).real())};
  return cpu::fused_convolution({input, weight, bias, padding, stride, dilation, groups, post});
}

SlimTensor mkldnn_convolution_pointwise_binary_(DeviceType, const SlimTensor& other, const SlimTensor& input,
                                                const SlimTensor& weight, const SlimTensor* bias, IntSpan padding,
                                                IntSpan stride, IntSpan dilation, int64_t groups,
                                                std::string_view binary_attr, std::optional<Scalar> alpha,
                                                Name unary_attr, Scalars unary_scalars, Name unary_algorithm) {
  const cpu::PostOps post{activation(unary_attr, unary_scalars, unary_algorithm), &other,
                          cpu::residual_factor_from_name(binary_attr, alpha.value_or(1).real())};
  return cpu::fused_convolution_in_place({input, weight, bias, padding, stride, dilation, groups, post});
}

}  // namespace slim::composite
