// cuBLASLt, opened on first use: products with a bias in their epilogue, and of 8-bit factors.
#pragma once

#include "cuda/operation.h"

namespace slim::cuda {

// out = alpha * a_scale * b_scale * (a × b) + bias, for matrices. `out` overlaps none of the others.
struct LtProduct {
  const SlimTensor& out;
  const SlimTensor& a;
  const SlimTensor& b;
  double alpha = 1;
  const void* bias = nullptr;                         // a dense row, with out's dtype
  const void *a_scale = nullptr, *b_scale = nullptr;  // a float32 each, for 8-bit floats
  bool scales_are_vectors = false;                    // or one for each of a's rows and b's columns
};

// Returns false, with `out` untouched, if the library is turned off or missing, or has no kernel for this product.
bool try_cublas_lt(const Operation& operation, const LtProduct& product);

}  // namespace slim::cuda
