// The part of convolution that the quantized operators share.
#pragma once

#include "core/ops/convolution.h"
#include "cpu/gemm/gemm.h"
#include "cpu/ops/ops.h"

namespace slim::cpu {

using Multiply = std::function<void(const GemmRows&, const GemmColumns&)>;

// Calls `multiply` with the operands of a product whose rows are op's output pixels, and whose batches are its groups.
// `input` stands for op's, in Kernels::lhs_dtype; with one group it may have more channels, whose weights are 0.
// Each byte of its padding is `padding`.
void as_product(const Kernels& kernels, const ops::Convolution& op, const SlimTensor& input, std::byte padding,
                const Multiply& multiply);

// Convolves in 8-bit integers, if the weight is held at that precision or a lower one and the layer gains by it.
// Returns whether it did.
bool convolve_rounded(const SlimTensor& out, const ops::Convolution& op, const PostOps& post);

}  // namespace slim::cpu
