// The parameters of the kernel of grid_sample, shared with the host.
#pragma once

#include "core/ops/grid_sample.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

struct GridSampleParameters {
  const void* input;
  const void* grid;  // contiguous [batch, points, axes]
  void* out;         // contiguous [batch, channels, points]
  DType dtype;
  ops::Sampling sampling;
  int axes;
  int64_t count, channels, points, batch_stride, channel_stride;
  int64_t sizes[3], strides[3];  // x first
};

}  // namespace slim::cuda
