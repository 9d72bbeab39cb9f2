// The CPU operators. Where other devices have them too, their arguments are checked and described in core/ops/.
#pragma once

#include "core/ops/attention.h"
#include "core/ops/convolution.h"
#include "core/ops/matmul.h"
#include "cpu/kernels.h"

namespace slim::cpu {

// What follows a product or a convolution in the same pass: activation(result + residual_factor * residual).
struct PostOps {
  Activation activation{};
  const SlimTensor* residual = nullptr;  // with the result's sizes and dtype
  double residual_factor = 1;
  // Only the next convolution that is given the result reads it, and nothing else changes the input before that.
  bool may_wait = false;
};

void matmul(const ops::Matmul& op);
// For floats, into a contiguous output that overlaps nothing.
void matmul(const ops::Matmul& op, const PostOps& post);

// beta * addend + alpha * (a × b), then ReLU or GELU.
SlimTensor addmm_activation(const SlimTensor& addend, const SlimTensor& a, const SlimTensor& b, double beta,
                            double alpha, bool gelu);
// int8 × int8 into int32, exactly.
void int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b);
// input[rows, in] × the int8 weight[out, in] transposed, with each column times its scale.
SlimTensor weight_int8_mm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& scales);
void scaled_mm(const ops::ScaledProduct& op);
void grouped_mm(const ops::GroupedProduct& op);
void int4_mm(const ops::Int4Product& op);

SlimTensor convolution(const ops::Convolution& op);
// `out` may be the residual, and overlaps nothing else. A transposed convolution has no residual.
void convolution(const SlimTensor& out, const ops::Convolution& op, const PostOps& post);

// The result, and the logarithm of each query's sum of exponentials.
std::array<SlimTensor, 2> attention(const ops::Attention& op);

}  // namespace slim::cpu
