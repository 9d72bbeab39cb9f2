#include "cuda/kernels/elementwise.h"

#include <numeric>

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/wide_functors.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(elementwise)

namespace {

using Parameters = ElementwiseParameters;

DType computed_as(DType dtype) {
  if (kind_of(dtype) == DTypeKind::Complex) {
    return dtype == DType::Complex128 ? dtype : DType::Complex64;
  }
  return kind_of(dtype) <= DTypeKind::Integer ? DType::Int64 : ops::computed_float(dtype);
}

// For a function of wide_functors.h, the dtype in which it computes.
std::optional<DType> wide_dtype(ops::Function function, DType dtype) {
  const DTypeKind kind = kind_of(dtype);
  std::optional<bool> takes;
#define SLIM_X(name)                                                                                \
  if (function == ops::Function::name) {                                                            \
    takes = kind == DTypeKind::Complex ? ops::Takes<ops::name, ops::Wide>                           \
            : kind == DTypeKind::Float ? ops::Takes<ops::name, double>                              \
                                       : kind < DTypeKind::Float && ops::Takes<ops::name, int64_t>; \
  }
  SLIM_WIDE_FUNCTIONS(SLIM_X)
#undef SLIM_X
  if (!takes) {
    return {};
  }
  if (!*takes) {
    fail(ErrorKind::Unsupported, "dtype ", dtype, " is not supported");
  }
  return kind == DTypeKind::Complex ? DType::Complex128 : kind == DTypeKind::Float ? DType::Float64 : DType::Int64;
}

// `dtype` if the kernel that computes in `computed` can load and store it, or else `computed`.
DType held_as(DType dtype, DType computed) {
  const bool narrower = computed == DType::Float32 ? dtype == DType::Float16 || dtype == DType::BFloat16
                                                   : computed == DType::Int64 && dtype == DType::Int32;
  return narrower ? dtype : computed;
}

// A value from the host travels in the parameters. `kept` holds a converted operand.
Parameters::Operand operand_of(const SlimTensor& tensor, DType computed, SlimTensor& kept) {
  const bool on_host = tensor.device().is_cpu();
  require(!on_host || tensor.dim() == 0, "beside a tensor on a GPU, one on the CPU must be 0-d; got ", tensor);
  kept = to(tensor, on_host ? computed : held_as(tensor.dtype(), computed), tensor.device());
  Parameters::Operand operand{on_host ? nullptr : kept.bytes(), {}, kept.dtype()};
  if (on_host) {
    std::memcpy(operand.value, kept.bytes(), kept.item_size());
  }
  return operand;
}

// The loops go in the order of the result's memory, and are merged where all operands allow.
void set_loops(Parameters& p, const SlimTensor& out, std::span<const SlimTensor> operands) {
  Dims order(out.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t d) { return out.stride(d); });
  for (const int64_t d : order) {
    if (out.size(d) == 1) {
      continue;
    }
    Parameters::Loop loop{out.size(d), {}};
    Parameters::Loop* inner = p.loop_count > 0 ? &p.loops[p.loop_count - 1] : nullptr;
    for (size_t at = 0; at < operands.size(); ++at) {
      loop.strides[at] = expand(operands[at], out.sizes()).stride(d);
      inner = inner != nullptr && loop.strides[at] == inner->strides[at] * inner->size ? inner : nullptr;
    }
    if (inner != nullptr) {
      inner->size *= loop.size;
    } else if (p.loop_count < Parameters::kMostLoops) {
      p.loops[p.loop_count++] = loop;
    } else {
      fail(ErrorKind::Unsupported, "arithmetic on ", out, " on a GPU takes more than ", p.loop_count, " nested loops");
    }
  }
}

}  // namespace

SlimTensor elementwise(const ops::Elementwise& op) {
  std::array<const SlimTensor*, Parameters::kOperands> on_gpu{};
  for (size_t at = 0, found = 0; at < op.operands.size(); ++at) {
    if (!op.operands[at].device().is_cpu()) {
      on_gpu[found++] = &op.operands[at];
    }
  }
  require(on_gpu[0] != nullptr, "expected a tensor on a GPU, got ", op.operands[0], " on the CPU");
  const Operation operation({on_gpu[0], on_gpu[1], on_gpu[2]});
  const std::optional<DType> wide = wide_dtype(op.function, op.dtype);
  const DType computed = wide.value_or(computed_as(op.dtype));
  const SlimTensor out = op.empty_result(wide.value_or(held_as(op.result, computed_as(op.result))), operation.device());
  Parameters p{{}, out.bytes(), out.numel(), out.dtype(), op.function, 0, {}};
  std::vector<SlimTensor> kept(op.operands.size());
  for (size_t at = 0; at < kept.size(); ++at) {
    const SlimTensor& given = op.operands[at];
    p.operands[at] =
        operand_of(wide && given.dim() > 0 ? to(given, op.dtype, given.device()) : given, computed, kept[at]);
  }
  if (out.numel() != 0) {
    set_loops(p, out, kept);
    elementwise_kernels().launch(operation, concat("elementwise_", wide ? "wide_" : "", computed), thread_each(p.count),
                                 p);
  }
  return to(out, op.result, out.device());
}

}  // namespace slim::cuda
