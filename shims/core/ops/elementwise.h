// Broadcasting, promotion of dtypes and scalar operands, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// The sizes that both broadcast to.
Dims broadcast_sizes(IntSpan a, IntSpan b);

// The dtype that holds the values of both.
DType promote(DType a, DType b);
// The same for two operands. Beside one with dimensions, a 0-d one counts only if it is of a higher kind.
DType result_dtype(const SlimTensor& a, const SlimTensor& b);
// The dtype of a complex number's parts; any other stays as it is.
DType real_dtype(DType dtype);
DType complex_dtype(DType part);

// A new 0-d tensor. An integer dtype has to hold the value's whole part.
SlimTensor scalar(double value, DType dtype, Device device = kCpu);

}  // namespace slim::ops
