#include "cuda/kernels/search.h"

#include "core/copy.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(search)

namespace {

SlimTensor widened(const SlimTensor& tensor) {
  const bool floats = kind_of(tensor.dtype()) == DTypeKind::Float;
  return contiguous(to(tensor, floats ? ops::computed_float(tensor.dtype()) : DType::Int64, tensor.device()));
}

}  // namespace

SlimTensor searchsorted(const SlimTensor& sequence, const SlimTensor& values, bool right, DType out_dtype) {
  const Operation operation({&sequence, &values});
  SlimTensor out = empty(values.sizes(), out_dtype, operation.device());
  if (out.numel() != 0) {
    const SlimTensor lines = widened(sequence);
    const SlimTensor keys = widened(values);
    const SearchParameters p{.sequence = lines.bytes(),
                             .values = keys.bytes(),
                             .out = out.bytes(),
                             .dtype = keys.dtype(),
                             .out_type = out_dtype,
                             .count = out.numel(),
                             .length = lines.size(-1),
                             .per_line = lines.dim() == 1 ? out.numel() : out.size(-1),
                             .right = right};
    search_kernels().launch(operation, "searchsorted", thread_each(p.count), p);
  }
  return out;
}

void count_in_bins(const SlimTensor& counts, const SlimTensor& input, const ops::Bins& bins) {
  const Operation operation({&input, &counts});
  if (input.numel() != 0) {
    const SlimTensor values = input.dtype() == DType::Int32 ? contiguous(input) : widened(input);
    const HistogramParameters p{values.bytes(), counts.data<int64_t>(), values.dtype(), values.numel(), bins};
    search_kernels().launch(operation, "histogram", thread_each(p.count), p);
  }
}

}  // namespace slim::cuda
