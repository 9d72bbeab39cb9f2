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

// The argument `name`, which has one value or `count`, none below `least`, as `count` values.
Dims per_dimension(IntSpan values, int64_t count, int64_t least, const char* name);

// Whether libtorch takes these strides for channels-last: they grow from the channels, through space from the
// last dimension to the first, to the batch. Where sizes of 1 leave it open, they count as contiguous.
bool looks_channels_last(const SlimTensor& tensor);

// Each list has one value, or one per dimension of space.
Convolution check_convolution(const SlimTensor& input, const SlimTensor& weight, const SlimTensor* bias, IntSpan stride,
                              IntSpan padding, IntSpan dilation, bool transposed, IntSpan output_padding,
                              int64_t groups);

}  // namespace slim::ops
