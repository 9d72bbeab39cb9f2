// The parameters of the kernels of searchsorted and histc, shared with the host.
#pragma once

#include "core/ops/histogram.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

// All are contiguous. The sequence and the values are float32, float64 or int64.
struct SearchParameters {
  const void* sequence;
  const void* values;
  void* out;
  DType dtype, out_type;
  int64_t count, length, per_line;
  bool right;
};

struct HistogramParameters {
  const void* values;  // contiguous float32, float64, int32 or int64
  int64_t* counts;
  DType dtype;
  int64_t count;
  ops::Bins bins;
};

}  // namespace slim::cuda
