#include "core/item.h"

namespace slim {

void require_finite(const SlimTensor& tensor, const char* name) {
  const DTypeKind kind = kind_of(tensor.dtype());
  if (kind == DTypeKind::Bool || kind == DTypeKind::Integer) {
    return;
  }
  const DType wide = kind == DTypeKind::Complex ? DType::Complex128 : DType::Float64;
  const SlimTensor values = copy_as(tensor, contiguous_strides(tensor.sizes()), wide, kCpu);
  for (const double value : std::span(values.data<double>(), values.span_bytes() / sizeof(double))) {
    if (!std::isfinite(value)) {
      fail(ErrorKind::Run, name, ", ", tensor, ", holds ", std::isnan(value) ? "a NaN" : "an infinity");
    }
  }
}

}  // namespace slim
