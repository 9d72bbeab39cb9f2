// The parameters of the kernels that resize, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "core/ops/windows.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

struct ResizeParameters {
  const void* input;
  void* out;
  int64_t count, inputs, outputs, inner;
  double scale;
  DType input_type, out_type;
  ops::Filter filter;
};

}  // namespace slim::cuda
