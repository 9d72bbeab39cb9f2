// Recurrent cells. Each thread computes one element of the result.
#include "core/ops/gates.h"
#include "cuda/kernels/common.cuh"

namespace slim::cuda {
namespace {

__device__ void step_cells(const ops::Gates& p) {
  for_each_index(
      p.count, [&](int64_t i) { with_type<float, Half, BFloat16, double>(p.dtype, [&]<class T>() { p.step<T>(i); }); });
}

}  // namespace

SLIM_KERNEL(recurrent_cell, ops::Gates, step_cells)

}  // namespace slim::cuda
