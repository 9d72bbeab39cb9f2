#include "cpu/ops/frozen.h"

#include "core/blocked.h"
#include "core/copy.h"
#include "core/packed.h"
#include "core/views.h"

namespace slim::cpu {
namespace {

void check_dtype(const SlimTensor& input) {
  const DType dtype = input.dtype();
  require(dtype == DType::Float32 || dtype == DType::BFloat16 || dtype == DType::Float16,
          "the input must be float32, bfloat16 or float16, got ", input);
}

// The residual with the result's sizes and dtype, or undefined.
SlimTensor residual_for(const PostOps& post, const Dims& sizes, DType dtype) {
  return post.residual != nullptr ? expand(to(*post.residual, dtype, kCpu), sizes) : SlimTensor();
}

// As Inductor sees it, which overlooks the strides of dimensions of size 1. libtorch does not, and then writes a layout
// that the compiled code misreads.
bool has_channels_innermost(const SlimTensor& input) {
  return input.dim() == 4 && input.size(1) > 1 && input.stride(1) == 1 && input.size(2) * input.size(3) > 1 &&
         (input.size(2) == 1 || input.size(3) == 1 || input.stride(2) > input.stride(3));
}

ops::Convolution check(const FusedConvolution& args, const SlimTensor& weight, std::optional<IntSpan> output_padding) {
  check_dtype(args.input);
  const Dims none{0};
  ops::Convolution op = ops::check_convolution(args.input, weight, args.bias, args.stride, args.padding, args.dilation,
                                               output_padding.has_value(), output_padding.value_or(none), args.groups);
  const bool channels_last = is_blocked(args.weight) || ops::looks_channels_last(args.input) ||
                             has_channels_innermost(args.input) || ops::looks_channels_last(weight);
  op.out_strides = channels_last ? channels_last_strides(op.out_sizes) : contiguous_strides(op.out_sizes);
  return op;
}

SlimTensor run(const ops::Convolution& op, PostOps post) {
  SlimTensor out = empty_strided(op.out_sizes, op.out_strides, op.input.dtype(), kCpu);
  const SlimTensor residual = residual_for(post, op.out_sizes, out.dtype());
  post.residual = residual.defined() ? &residual : nullptr;
  convolution(out, op, post);
  return out;
}

// A blocked [groups * out, in, space...] as [groups * in, out, space...]. With groups no view can do that, so it is
// copied once, and the copy kept with the weight.
SlimTensor swap_channels(const SlimTensor& weight, int64_t groups) {
  require(weight.dim() >= 3 && groups > 0 && weight.size(0) % groups == 0, "cannot split the weight ", weight, " into ",
          groups, " groups");
  if (groups == 1) {
    return transpose(weight, 0, 1);
  }
  Dims split = weight.sizes();
  split[0] /= groups;
  split.insert(0, groups);
  const SlimTensor swapped = transpose(reshape(weight, split), 1, 2);
  Dims sizes = swapped.sizes();
  sizes[1] *= groups;
  sizes.erase(0);
  return reshape(kept_copy(swapped, contiguous_strides(swapped.sizes()), weight.dtype()), sizes);
}

}  // namespace

Activation activation_from_name(std::string_view name, std::span<const double* const> scalars,
                                std::string_view algorithm) {
  const auto scalar = [&](size_t i) {
    require(i < scalars.size() && scalars[i] != nullptr, "the activation ", name, " lacks its scalar ", i);
    return *scalars[i];
  };
  if (name == "relu") {
    return kRelu;
  }
  if (name == "hardtanh") {
    return {Activation::Clamp, scalar(0), scalar(1)};
  }
  if (name == "leaky_relu") {
    return {.kind = Activation::LeakyRelu, .slope = scalar(0)};
  }
  if (name == "gelu") {
    require(algorithm == "none" || algorithm == "tanh", "gelu's algorithm must be none or tanh, got ", algorithm);
    return {algorithm == "tanh" ? Activation::GeluTanh : Activation::Gelu};
  }
  constexpr std::array<std::pair<std::string_view, Activation::Kind>, 6> kPlain{{
      {"none", Activation::None},
      {"sigmoid", Activation::Sigmoid},
      {"swish", Activation::Swish},
      {"hardsigmoid", Activation::HardSigmoid},
      {"hardswish", Activation::HardSwish},
      {"tanh", Activation::Tanh},
  }};
  for (const auto& [known, kind] : kPlain) {
    if (name == known) {
      return {kind};
    }
  }
  fail(ErrorKind::Unsupported, "the fused activation ", name, " is not supported");
}

double residual_factor_from_name(std::string_view name, std::optional<double> alpha) {
  if (name != "add" && name != "sub") {
    fail(ErrorKind::Unsupported, "the fused operation must be add or sub, got ", name);
  }
  return (name == "add" ? 1 : -1) * alpha.value_or(1);
}

SlimTensor fused_linear(const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias, PostOps post) {
  check_dtype(input);
  require(input.dim() >= 1 && weight.dim() == 2, "cannot apply the weight ", weight, " to ", input);
  Dims sizes = input.sizes();
  sizes.back() = 1;
  const int64_t rows = checked_extent(sizes, input.strides()).numel;
  sizes.back() = weight.size(0);
  SlimTensor out = empty(sizes, input.dtype());
  const SlimTensor residual = residual_for(post, sizes, out.dtype());
  post.residual = residual.defined() ? &residual : nullptr;
  matmul(ops::check_matmul(2, reshape(out, Dims{rows, weight.size(0)}), reshape(input, Dims{rows, input.size(-1)}),
                           transpose(weight, 0, 1), bias, 1),
         post);
  return out;
}

SlimTensor fused_convolution(const FusedConvolution& args) { return run(check(args, args.weight, {}), args.post); }

SlimTensor fused_convolution_in_place(const FusedConvolution& args) {
  const ops::Convolution op = check(args, args.weight, {});
  const SlimTensor& out = *args.post.residual;
  require(out.sizes() == op.out_sizes && out.dtype() == op.input.dtype(), "the tensor to add to must be ",
          op.input.dtype(), op.out_sizes, ", got ", out);
  require_writable(out);
  if (may_overlap(out, op.input) || may_overlap(out, op.weight) || (op.bias != nullptr && may_overlap(out, *op.bias))) {
    copy(out, run(op, args.post));
  } else {
    convolution(out, op, args.post);
  }
  return out;
}

SlimTensor fused_transposed_convolution(const FusedConvolution& args, IntSpan output_padding) {
  const SlimTensor weight = is_blocked(args.weight) ? swap_channels(args.weight, args.groups) : args.weight;
  return run(check(args, weight, output_padding), args.post);
}

}  // namespace slim::cpu
