// Broadcasting, promotion of dtypes and the arguments of elementwise operators, for any device.
#pragma once

#include <vector>

#include "core/ops/functors.h"
#include "core/scalar.h"

namespace slim::ops {

// The sizes that both broadcast to.
Dims broadcast_sizes(IntSpan a, IntSpan b);

// The dtype that holds the values of both.
DType promote(DType a, DType b);
// The same for two operands. A 0-d tensor beside one with dimensions, and a number beside any tensor, counts only if
// it is of a higher kind.
DType result_dtype(const SlimTensor& a, const SlimTensor& b);
// The dtype of a complex number's parts; any other stays as it is.
DType real_dtype(DType dtype);
DType complex_dtype(DType part);

// What a float of 16 bits or more is computed in: float32 or float64. Any other dtype is an Unsupported error.
DType computed_float(DType dtype);
// Checks that a tensor is a vector of int64 or int32.
void require_index_vector(const SlimTensor& tensor, const char* name);

// result = function(operands...), for each element. The operands broadcast, and are first brought to `dtype`.
struct Elementwise {
  Elementwise(Function function, std::initializer_list<SlimTensor> given, DType dtype, DType result);

  // Uninitialised. It follows the operands' order in memory.
  SlimTensor empty_result(DType held_as, Device device) const;

  Function function;
  std::vector<SlimTensor> operands;  // one to three; those that are 0-d and on the CPU are converted already
  DType dtype, result;
  Dims sizes;
};

}  // namespace slim::ops
