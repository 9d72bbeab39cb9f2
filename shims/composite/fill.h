// Filling a tensor with one value.
#pragma once

#include "core/tensor.h"

namespace slim::composite {

// `element` is on the CPU. A GPU gets it with a kernel's parameters, so nothing waits, and a graph can capture it.
void fill(const SlimTensor& self, const SlimTensor& element);

}  // namespace slim::composite
