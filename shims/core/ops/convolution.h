// The arguments of a convolution, checked, and the layout of its result, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// The input is [batch, channels, space...], with one to three dimensions of space. The weight is
// [out channels, channels / groups, space...], or [channels, out channels / groups, space...] when transposed.
struct Convolution {
  const SlimTensor& input;
  const SlimTensor& weight;
  const SlimTensor* bias;          // [out channels], or null
  Dims stride, padding, dilation;  // one value per dimension of space
  bool transposed;
  int64_t groups;
  Dims out_sizes, out_strides;  // libtorch's strides, which compiled code assumes
};

// Each list has one value, or one per dimension of space.
Convolution check_convolution(const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias, IntSpan stride,
                              IntSpan padding, IntSpan dilation, bool transposed, IntSpan output_padding,
                              int64_t groups);

}  // namespace slim::ops
