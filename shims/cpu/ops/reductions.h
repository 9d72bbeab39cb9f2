// Reductions along some dimensions.
#pragma once

#include "core/tensor.h"

namespace slim::cpu {

enum class Reduction : uint8_t { Sum, Product, Max };

// `dims` has a bit for each dimension to reduce. The result is int64, float64 or complex128.
SlimTensor reduce(Reduction reduction, const SlimTensor& input, uint64_t dims, bool keep_dims);

// The logarithm of the sum of the exponentials. That of integers is float32.
SlimTensor log_sum_exp(const SlimTensor& input, uint64_t dims, bool keep_dims);

// Each row along the last dimension, scaled to a mean of 0 and a variance of 1, times `weight` plus `bias`.
SlimTensor layer_norm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& bias, double epsilon);

}  // namespace slim::cpu
