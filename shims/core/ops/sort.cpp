#include "core/ops/sort.h"

#include "core/views.h"

namespace slim::ops {
namespace {

Sort without_results(const SlimTensor& input, int64_t dim, bool descending) {
  const DTypeKind kind = kind_of(input.dtype());
  require(kind != DTypeKind::Complex && kind != DTypeKind::Opaque, "elements of ", input.dtype(), " have no order");
  dim = wrap_dim(dim, input.dim());
  const bool scalar = input.dim() == 0;
  return {scalar ? unsqueeze(input, 0) : input, dim, scalar ? 1 : input.size(dim), descending, {}, {}, scalar};
}

void allocate_results(Sort& op, IntSpan sizes, IntSpan strides) {
  op.values = empty_strided(sizes, strides, op.input.dtype(), op.input.device());
  op.indices = empty_strided(sizes, strides, DType::Int64, op.input.device());
}

}  // namespace

std::array<SlimTensor, 2> Sort::results() const {
  if (scalar) {
    return {select(values, 0, 0), select(indices, 0, 0)};
  }
  return {values, indices};
}

Sort check_sort(const SlimTensor& input, int64_t dim, bool descending) {
  Sort op = without_results(input, dim, descending);
  allocate_results(op, op.input.sizes(), dense_strides_like(op.input.sizes(), op.input.strides()));
  return op;
}

Sort check_topk(const SlimTensor& input, int64_t k, int64_t dim, bool largest) {
  Sort op = without_results(input, dim, largest);
  require(k >= 0 && k <= op.count, "cannot take ", k, " elements from dimension ", op.dim, " of ", input);
  op.count = op.scalar ? 1 : k;
  Dims sizes = op.input.sizes();
  sizes[op.dim] = op.count;
  allocate_results(op, sizes, contiguous_strides(sizes));
  return op;
}

}  // namespace slim::ops
