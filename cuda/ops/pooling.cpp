#include "cuda/kernels/pooling.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(pooling)

namespace {

// Large windows are shared by a warp, unless neighbouring channels already give it neighbouring addresses.
bool by_warp(const ops::Pooling& op, int64_t outputs) {
  constexpr int64_t kFewOutputs = 1 << 14;
  const auto size = [](const ops::PoolingAxis& axis) {
    return axis.kernel != 0 ? axis.kernel : axis.inputs / axis.outputs;
  };
  const bool large = size(op.axes[1]) * size(op.axes[2]) >= 32;
  const bool overlap = op.axes[2].kernel > op.axes[2].stride;
  return large && (outputs < kFewOutputs || (!op.channels_last && !overlap));
}

// `positions` is undefined for averages.
SlimTensor pool(const ops::Pooling& op, const SlimTensor& positions) {
  const Operation operation({&op.input});
  const bool integers = positions.defined() && kind_of(op.input.dtype()) <= DTypeKind::Integer;
  const DType computed = integers ? DType::Int64 : ops::computed_float(op.input.dtype());
  const SlimTensor input = integers ? to(op.input, computed, op.input.device()) : op.input;
  const SlimTensor out = op.empty_output(input.dtype());
  if (out.numel() != 0) {
    const int64_t channels = input.dim() - op.space - 1;
    const PoolParameters p{input.bytes(),
                           out.bytes(),
                           positions.data<int64_t>(),
                           {op.axes[0], op.axes[1], op.axes[2]},
                           input.stride(0),
                           input.stride(channels),
                           {input.stride(-3), input.stride(-2), input.stride(-1)},
                           out.numel(),
                           input.size(channels),
                           op.divisor,
                           input.dtype(),
                           op.channels_last,
                           op.count_padding,
                           by_warp(op, out.numel())};
    pooling_kernels().launch(operation, concat("pool_", computed), thread_each(p.count * (p.by_warp ? 32 : 1)), p);
  }
  return to(out, op.input.dtype(), out.device());
}

}  // namespace

SlimTensor average_pool(const ops::Pooling& op) { return pool(op, {}); }

std::array<SlimTensor, 2> max_pool(const ops::Pooling& op) {
  const SlimTensor positions = op.empty_output(DType::Int64);
  return {pool(op, positions), positions};
}

}  // namespace slim::cuda
