// The arguments of cumulative operators, checked, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// The input is converted to `dtype` first. The result is contiguous, and is seen as [outer, length, inner].
struct Scan {
  const SlimTensor& input;
  DType dtype;
  int64_t outer, length, inner;
};

// Without a `dtype`, booleans and integers give int64.
Scan check_scan(const SlimTensor& input, int64_t dim, std::optional<DType> dtype);

}  // namespace slim::ops
