// The CPU operators that compute. Their arguments are checked and described in core/ops/.
#pragma once

#include "core/ops/attention.h"
#include "core/ops/convolution.h"
#include "core/ops/matmul.h"
#include "core/ops/scan.h"

namespace slim::cpu {

void matmul(const ops::Matmul& op);
SlimTensor convolution(const ops::Convolution& op);
// The result, and the logarithm of each query's sum of exponentials.
std::array<SlimTensor, 2> attention(const ops::Attention& op);
SlimTensor cumsum(const ops::Scan& op);

}  // namespace slim::cpu
