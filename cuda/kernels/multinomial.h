// The parameters of multinomial's kernels, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "core/ops/philox.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

// Checks contiguous weights, and writes them as doubles: as they are, or as their keys in a race.
struct WeightParameters {
  const void* weights;
  double* out;
  int64_t count;
  ops::RandomStream stream;
  DType dtype;
  bool races;
};

// Draws from rows of running sums. With no `out`, it only checks that each row's first value is positive.
struct DrawParameters {
  const double* sums;
  int64_t* out;
  int64_t count, samples, categories;
  ops::RandomStream stream;
};

}  // namespace slim::cuda
