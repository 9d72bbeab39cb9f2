// The arguments of mm, addmm, bmm and baddbmm, checked, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// out = alpha * (a × b) + beta * addend. All have one dtype, and are all matrices or all batches of matrices.
struct Matmul {
  const SlimTensor& out;
  const SlimTensor& a;
  const SlimTensor& b;
  SlimTensor addend;  // expanded to out's sizes; undefined if there is none or beta is 0, when NaNs in it are ignored
  double beta, alpha;

  // Whether writing `out` could change an operand before it is read. An addend that is `out` itself is safe.
  bool output_overlaps() const;
};

// `rank` is 2, or 3 for batches. `out` must have the product's sizes already.
Matmul check_matmul(int64_t rank, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                    const SlimTensor* addend = nullptr, double beta = 0, double alpha = 1);

}  // namespace slim::ops
