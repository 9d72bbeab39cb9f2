// cuBLAS, opened on first use.
#pragma once

#include "cuda/operation.h"

namespace slim::cuda {

// Throws a Device error that names the extra to install if cuBLAS is missing.
void require_cublas();
// Whether float32 products may round their factors to TF32, for all threads. Off at first.
void allow_tf32(bool allowed);

// out = alpha * (a × b) + beta * out, for [batch, rows, columns] tensors of one float dtype that have elements.
// An operand is copied only if neither its rows nor its columns are dense. `out` is not read if beta is 0.
void gemm(const Operation& operation, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b, double alpha,
          double beta);

// Throws an Unsupported error for a dtype that gemm() does not take.
void require_gemm_dtype(DType dtype);

}  // namespace slim::cuda
