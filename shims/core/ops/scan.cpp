#include "core/ops/scan.h"

namespace slim::ops {

Scan check_scan(const SlimTensor& input, int64_t dim, std::optional<DType> dtype) {
  dim = wrap_dim(dim, input.dim());
  const DTypeKind kind = kind_of(input.dtype());
  const bool integral = kind == DTypeKind::Bool || kind == DTypeKind::Integer;
  Scan op{input, dtype.value_or(integral ? DType::Int64 : input.dtype()), 1, 1, 1};
  for (int64_t d = 0; d < input.dim(); ++d) {
    int64_t& part = d < dim ? op.outer : (d == dim ? op.length : op.inner);
    part *= input.size(d);
  }
  return op;
}

}  // namespace slim::ops
