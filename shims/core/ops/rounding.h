// For operators whose results depend on libtorch's rounding of each step. Also compiled for the GPU.
#pragma once

#include "core/dtype_table.h"

namespace slim::ops {

// As a float of `dtype` would hold it.
template <class T>
SLIM_HOST_DEVICE T rounded(T value, DType dtype) {
  return dtype == DType::BFloat16  ? convert<T>(convert<BFloat16>(value))
         : dtype == DType::Float16 ? convert<T>(convert<Half>(value))
         : dtype == DType::Float32 ? static_cast<T>(static_cast<float>(value))
                                   : value;
}

}  // namespace slim::ops
