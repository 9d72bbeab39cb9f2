// The parameters of the depthwise kernels, shared with the host. Space always has three dimensions here.
#pragma once

#include "cuda/kernels/grid.h"

namespace slim::cuda {

inline constexpr int kDepthwiseRows = 4;  // that a thread takes

// Which input element each tap of each output position reads.
struct Window {
  struct Axis {
    Divisor outputs, taps, stride;
    int32_t inputs, padding, dilation;
    int64_t input_stride;
  };
  const void* input;
  int64_t image_stride, channel_stride;
  Axis axes[3];
  bool transposed;
  bool channels_last;  // the order of the result
};

// Strides and counts of the input, weight and result are in the kernel's units: elements, or chunks of channels.
struct DepthwiseParameters {
  Window window;
  void* out;
  const void* weight;  // [channels, taps]
  const void* bias;    // or null
  int64_t channel_stride, tap_stride, bias_stride;
  uint32_t count, positions;  // of threads, and of one image
  Divisor row_groups, out_channels, multiplier;
};

}  // namespace slim::cuda
