// The parameters of the kernels that pool, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "core/ops/windows.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

struct PoolParameters {
  const void* input;
  void* out;
  int64_t* positions;  // of the maxima; null for averages
  ops::PoolingAxis axes[3];
  int64_t image_stride, channel_stride, strides[3];  // of the input
  int64_t count, channels, divisor;
  DType dtype;
  bool channels_last, count_padding;
  bool by_warp;  // a warp shares each window, and not a thread
};

}  // namespace slim::cuda
