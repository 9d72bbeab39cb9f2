// Broadcasting and scalar operands, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// The sizes that both broadcast to.
Dims broadcast_sizes(IntSpan a, IntSpan b);

// A new 0-d tensor. An integer dtype has to hold the value's whole part.
SlimTensor scalar(double value, DType dtype, Device device = kCpu);

}  // namespace slim::ops
