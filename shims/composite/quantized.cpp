#include "entries/quantized.h"

#include "core/item.h"
#include "cpu/ops/quantized.h"

namespace slim::composite {
namespace {

using Scalars = std::span<const double* const>;
using Name = std::optional<std::string_view>;

cpu::Scaling scaling(const SlimTensor& scale, const SlimTensor& zero_point) {
  return {item<double>(scale), item<int64_t>(zero_point)};
}

cpu::Activation activation(Name name, Scalars scalars, Name algorithm) {
  return cpu::activation_from_name(name.value_or("none"), scalars, algorithm.value_or(""));
}

// "sum" writes over the other tensor, and "add" does not.
cpu::Quantized with_other(cpu::Quantized op, std::string_view name, double alpha, const SlimTensor* other,
                          cpu::Scaling other_scaling) {
  if (name == "none") {
    return op;
  }
  if ((name != "sum" && name != "add") || alpha != 1) {
    fail(ErrorKind::Unsupported, "the fused operation must be sum or add with alpha 1, got ", name, " with ", alpha);
  }
  require(other != nullptr, "the fused operation ", name, " lacks its tensor");
  op.other = other;
  op.other_scaling = other_scaling;
  op.in_place = name == "sum";
  return op;
}

}  // namespace

SlimTensor qlinear_pointwise_tensor(DeviceType on, const SlimTensor& qx, const SlimTensor& x_scale,
                                    const SlimTensor& x_zero_point, const SlimTensor& qw, const SlimTensor& w_scale,
                                    const SlimTensor& w_zero_point, const SlimTensor* bias, double output_scale,
                                    int64_t output_zero_point, std::optional<DType> output_dtype,
                                    std::string_view post_op_name, Scalars post_op_args,
                                    std::string_view post_op_algorithm) {
  return qlinear_pointwise_binary_tensor(on, qx, x_scale, x_zero_point, qw, w_scale, w_zero_point, nullptr, bias,
                                         output_scale, output_zero_point, output_dtype, 1, 0, "none", 1, post_op_name,
                                         post_op_args, post_op_algorithm);
}

SlimTensor qlinear_pointwise_binary_tensor(DeviceType, const SlimTensor& qx, const SlimTensor& x_scale,
                                           const SlimTensor& x_zero_point, const SlimTensor& qw,
                                           const SlimTensor& w_scale, const SlimTensor& w_zero_point,
                                           const SlimTensor* other, const SlimTensor* bias, double output_scale,
                                           int64_t output_zero_point, std::optional<DType> output_dtype,
                                           double other_scale, int64_t other_zp, std::string_view binary_post_op,
                                           double binary_alpha, std::string_view unary_post_op,
                                           Scalars unary_post_op_args, std::string_view unary_post_op_algorithm) {
  return cpu::quantized_linear(with_other({qx,
                                           scaling(x_scale, x_zero_point),
                                           qw,
                                           w_scale,
                                           w_zero_point,
                                           bias,
                                           {output_scale, output_zero_point},
                                           output_dtype,
                                           activation(unary_post_op, unary_post_op_args, unary_post_op_algorithm)},
                                          binary_post_op, binary_alpha, other, {other_scale, other_zp}));
}

SlimTensor qconv_pointwise_tensor(DeviceType on, const SlimTensor& qx, const SlimTensor& x_scale,
                                  const SlimTensor& x_zero_point, const SlimTensor& qw, const SlimTensor& w_scale,
                                  const SlimTensor& w_zero_point, const SlimTensor* bias, IntSpan stride,
                                  IntSpan padding, IntSpan dilation, int64_t groups, double output_scale,
                                  int64_t output_zero_point, std::optional<DType> output_dtype, std::string_view attr,
                                  Scalars scalars, Name algorithm) {
  return qconv2d_pointwise_binary_tensor(on, qx, x_scale, x_zero_point, qw, w_scale, w_zero_point, {}, bias, stride,
                                         padding, dilation, groups, output_scale, output_zero_point, output_dtype, 1, 0,
                                         "none", {}, attr, scalars, algorithm);
}

SlimTensor qconv2d_pointwise_binary_tensor(
    DeviceType, const SlimTensor& qx, const SlimTensor& x_scale, const SlimTensor& x_zero_point, const SlimTensor& qw,
    const SlimTensor& w_scale, const SlimTensor& w_zero_point, const SlimTensor& qaccum, const SlimTensor* bias,
    IntSpan stride, IntSpan padding, IntSpan dilation, int64_t groups, double output_scale, int64_t output_zero_point,
    std::optional<DType> output_dtype, double accum_scale, int64_t accum_zero_point, std::string_view binary_attr,
    std::optional<Scalar> alpha, Name unary_attr, Scalars unary_scalars, Name unary_algorithm) {
  return cpu::quantized_convolution(
      with_other({qx,
                  scaling(x_scale, x_zero_point),
                  qw,
                  w_scale,
                  w_zero_point,
                  bias,
                  {output_scale, output_zero_point},
                  output_dtype,
                  activation(unary_attr, unary_scalars, unary_algorithm)},
                 binary_attr, alpha.value_or(1).real(), &qaccum, {accum_scale, accum_zero_point}),
      stride, padding, dilation, groups);
}

SlimTensor quantized_max_pool2d(DeviceType, const SlimTensor& qx, IntSpan kernel_size, IntSpan stride, IntSpan padding,
                                IntSpan dilation, bool ceil_mode) {
  return cpu::quantized_max_pool(ops::sliding_windows(qx, 2, kernel_size, stride, padding, dilation, ceil_mode));
}

SlimTensor weight_int4pack_mm_cpu_tensor(DeviceType, const SlimTensor& self, const SlimTensor& mat2,
                                         const SlimTensor& group_size, const SlimTensor& scales_and_zeros) {
  return cpu::int4_linear(self, mat2, item<int64_t>(group_size), scales_and_zeros);
}

}  // namespace slim::composite
