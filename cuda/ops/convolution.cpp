// Convolution is an implicit matrix product. Depthwise convolution has a kernel of its own.
#include "cuda/kernels/convolution.h"

#include <numeric>

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/blas.h"
#include "cuda/ops/implicit_gemm.h"
#include "cuda/ops/ops.h"
#include "cuda/ops/runs.h"
#include "cuda/options.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(convolution)

namespace {

int64_t volume(const SlimTensor& tensor) { return tensor.numel() / tensor.size(0) / tensor.size(1); }

// The kernels compute coordinates in 32 bits.
void require_small_enough(const ops::Convolution& op, const SlimTensor& out) {
  int64_t largest = volume(out);
  for (int64_t d = 0; d < op.input.dim() - 2; ++d) {
    const int64_t reach = op.weight.size(d + 2) * op.dilation[d];
    largest = std::max(largest, std::max(op.input.size(d + 2), out.size(d + 2)) + 2 * op.padding[d] + reach);
  }
  if (largest > INT32_MAX) {
    fail(ErrorKind::Unsupported, "the convolution of ", op.input, " with ", op.weight, " is too large for a GPU");
  }
}

Window window_of(const ops::Convolution& op, const SlimTensor& out) {
  Window window{op.input.bytes(), op.input.stride(0), op.input.stride(1), {}, op.transposed, !out.is_contiguous()};
  const int64_t space = op.input.dim() - 2;
  std::ranges::fill(window.axes, Window::Axis{Divisor::of(1), Divisor::of(1), Divisor::of(1), 1, 0, 1, 0});
  for (int64_t d = 0; d < space; ++d) {
    const int64_t axis = space == 1 ? 1 : 3 - space + d;  // a thread takes several rows
    window.axes[axis] = {Divisor::of(out.size(d + 2)),
                         Divisor::of(op.weight.size(d + 2)),
                         Divisor::of(op.stride[d]),
                         static_cast<int32_t>(op.input.size(d + 2)),
                         static_cast<int32_t>(op.padding[d]),
                         static_cast<int32_t>(op.dilation[d]),
                         op.input.stride(d + 2)};
  }
  return window;
}

void depthwise(const Operation& operation, const ops::Convolution& op, const SlimTensor& out) {
  Window window = window_of(op, out);
  const int64_t channels = out.size(1);
  const bool vectors = enabled(FastPath::VectorDepthwise) && channels == op.groups && out.item_size() <= 4 &&
                       window.channels_last && is_in_runs(op.input, 1, kChunk / out.item_size());
  const int64_t lanes = vectors ? kChunk / out.item_size() : 1;
  window.image_stride /= lanes;
  for (Window::Axis& axis : window.axes) {
    axis.input_stride /= lanes;
  }
  const int64_t taps = volume(op.weight);
  const SlimTensor by_channel = reshape(op.weight, Dims{channels, taps});
  const SlimTensor weight = vectors ? copy_as(by_channel, Dims{1, channels}, out.dtype(), out.device()) : by_channel;
  const int64_t rows = window.axes[1].outputs.value;
  DepthwiseParameters p{window,
                        nullptr,
                        weight.bytes(),
                        op.bias != nullptr ? op.bias->bytes() : nullptr,
                        weight.stride(0),
                        weight.stride(1) / lanes,
                        op.bias != nullptr ? op.bias->stride(0) : 0,
                        0,
                        static_cast<uint32_t>(volume(out)),
                        Divisor::of(ceil_div<int64_t>(rows, kDepthwiseRows)),
                        Divisor::of(channels / lanes),
                        Divisor::of(channels / op.groups)};
  const int64_t step = INT32_MAX / (out.numel() / out.size(0));
  for (int64_t image = 0; image < out.size(0); image += step) {
    const SlimTensor part = narrow(out, 0, image, std::min(step, out.size(0) - image));
    p.window.input = select(op.input, 0, image).bytes();
    p.out = part.bytes();
    p.count = static_cast<uint32_t>(part.numel() / lanes / rows * p.row_groups.value);
    convolution_kernels().launch(operation, concat("depthwise_", vectors ? "vectors_" : "", out.dtype()),
                                 thread_each(p.count), p);
  }
}

int64_t bytes_of(const SlimTensor& tensor) { return tensor.numel() * tensor.item_size(); }

// With `dim` split into the groups, which come first.
SlimTensor by_group(const SlimTensor& tensor, int64_t dim, int64_t groups) {
  const SlimTensor one = unsqueeze(narrow(tensor, dim, 0, tensor.size(dim) / groups), 0);
  Dims sizes = one.sizes();
  Dims strides = one.strides();
  sizes[0] = groups;
  strides[0] = sizes[dim + 1] * strides[dim + 1];
  return reinterpret(tensor, sizes, strides, 0);
}

// Every `step`th element of a dimension, from `first`.
SlimTensor every(const SlimTensor& tensor, int64_t dim, int64_t first, int64_t step) {
  Dims sizes = tensor.sizes();
  Dims strides = tensor.strides();
  sizes[dim] = ceil_div(std::max<int64_t>(sizes[dim] - first, 0), step);
  strides[dim] *= sizes[dim] > 1 ? step : 1;
  return reinterpret(tensor, sizes, strides, sizes[dim] > 0 ? first * tensor.stride(dim) : 0);
}

// The positions that leave one remainder by the stride are reached by the same taps, and form an ordinary convolution.
// So none of the zeros that a transposed convolution stands for is multiplied.
void run_each_phase(const Operation& operation, const ops::Convolution& op, const ImplicitGemm& gemm, size_t axis) {
  if (axis == op.stride.size()) {
    gemm.run(operation);
    return;
  }
  const auto dim = static_cast<int64_t>(axis) + 3;
  const int64_t stride = op.stride[axis];
  const int64_t dilation = op.dilation[axis];
  const int64_t common = std::gcd(stride, dilation);
  for (int64_t remainder = 0; remainder < std::min(stride, gemm.out.size(dim)); ++remainder) {
    const int64_t spread = remainder + op.padding[axis];
    int64_t tap = 0;
    while (tap < gemm.b.size(dim) && (spread - tap * dilation) % stride != 0) {
      ++tap;
    }
    ImplicitGemm phase = gemm;
    phase.out = every(gemm.out, dim, remainder, stride);
    phase.b = every(gemm.b, dim, tap, stride / common);
    phase.origin[axis] = (spread - tap * dilation) / stride;
    phase.stride[axis] = 1;
    phase.dilation[axis] = -dilation / common;
    run_each_phase(operation, op, phase, axis + 1);
  }
}

// A 1 × 1 convolution is a plain product, for which cuBLAS has kernels for each GPU. It has none that adds a bias to
// a batch or splits float32, and a small product is not worth its workspace.
bool try_cublas(const Operation& operation, const ops::Convolution& op, const SlimTensor& out, int64_t operand_bytes) {
  const bool tf32 = tf32_convolutions.load();
  const auto is_one = [](int64_t value) { return value == 1; };
  if (op.transposed || op.groups > 1 || op.bias != nullptr || volume(op.weight) > 1 ||
      volume(out) != volume(op.input) || !std::ranges::all_of(op.stride, is_one) ||
      (out.dtype() == DType::Float32 && !tf32) ||
      operand_bytes < 2 * static_cast<int64_t>(workspace_bytes(out.device()))) {
    return false;
  }
  const int64_t batches = out.is_contiguous() && volume(out) > 1 ? out.size(0) : 1;
  const auto matrices = [&](const SlimTensor& images) {
    return reshape(transpose(reshape(images, Dims{images.size(0), images.size(1), -1}), 1, 2),
                   Dims{batches, -1, images.size(1)});
  };
  const SlimTensor weight = transpose(reshape(op.weight, Dims{out.size(1), -1}), 0, 1);
  gemm(operation, matrices(out), matrices(op.input), expand(weight, Dims{batches, weight.size(0), weight.size(1)}), 1,
       0, tf32);
  return true;
}

}  // namespace

SlimTensor convolution(const ops::Convolution& op) {
  const Operation operation({&op.input, &op.weight, op.bias});
  require_gemm_dtype(op.input.dtype());
  SlimTensor out = empty_strided(op.out_sizes, op.out_strides, op.input.dtype(), op.input.device());
  if (out.numel() == 0) {
    return out;
  }
  require_small_enough(op, out);
  const int64_t factor_bytes = bytes_of(op.input) + bytes_of(op.weight);
  // For the product, one 16-bit channel is filled up to two. That is not worth it for a small result.
  const bool thin = out.size(1) < 8 || (out.item_size() == 2 && factor_bytes > 3 * bytes_of(out));
  if (op.groups == op.input.size(1) && (op.groups > 1 || thin) && out.numel() / out.size(0) <= INT32_MAX) {
    depthwise(operation, op, out);
    return out;
  }
  if (try_cublas(operation, op, out, factor_bytes + bytes_of(out))) {
    return out;
  }
  const SlimTensor weight = by_group(op.weight, 0, op.groups);
  ImplicitGemm gemm{.out = by_group(out, 1, op.groups),
                    .a = by_group(op.input, 1, op.groups),
                    .b = op.transposed ? transpose(weight, 1, 2) : weight,
                    .bias = op.bias != nullptr ? by_group(*op.bias, 0, op.groups) : SlimTensor(),
                    .origin = op.padding,
                    .stride = op.stride,
                    .dilation = op.dilation,
                    .tf32 = tf32_convolutions.load(),
                    .spare_bytes = (factor_bytes + bytes_of(out)) * 7 / 5};
  std::ranges::transform(gemm.origin, gemm.origin.begin(), std::negate());
  gemm.arrange();
  op.transposed ? run_each_phase(operation, op, gemm, 0) : gemm.run(operation);
  return out;
}

}  // namespace slim::cuda
