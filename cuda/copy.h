// Copies within one GPU.
#pragma once

#include "cuda/operation.h"

namespace slim::cuda {

// One memcpy or one kernel. The tensors have equal sizes, have elements and do not overlap.
void copy_on_device(const Operation& operation, const SlimTensor& dst, const SlimTensor& src);

}  // namespace slim::cuda
