// grid_sample. Each thread computes one element.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/grid_sample.h"

namespace slim::cuda {
namespace {

template <class T>
__device__ void sample(const GridSampleParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    int64_t batch = i;
    const int64_t point = split(batch, p.points), channel = split(batch, p.channels);
    T at[3] = {};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      if (axis < p.axes) {
        const T coordinate = load<T>(p.dtype, p.grid, (batch * p.points + point) * p.axes + axis);
        at[axis] = p.sampling.position_of(coordinate, p.sizes[axis]);
        at[axis] = p.sampling.nearest ? std::nearbyint(at[axis]) : at[axis];
      }
    }
    T sum = 0;
#pragma unroll 1
    for (int corner = 0; corner < (p.sampling.nearest ? 1 : 1 << p.axes); ++corner) {
      int64_t offset = batch * p.batch_stride + channel * p.channel_stride;
      T weight = 1;
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const T index = std::floor(at[axis]) + (corner >> axis & 1);
        inside = inside && index >= 0 && index <= static_cast<T>(p.sizes[axis] - 1);
        offset += inside ? min(static_cast<int64_t>(index), p.sizes[axis] - 1) * p.strides[axis] : 0;
        weight *= 1 - std::abs(at[axis] - index);
      }
      sum += inside ? load<T>(p.dtype, p.input, offset) * weight : 0;
    }
    store(p.dtype, p.out, i, sum);
  });
}

}  // namespace

SLIM_KERNEL(grid_sample_float32, GridSampleParameters, sample<float>)
SLIM_KERNEL(grid_sample_float64, GridSampleParameters, sample<double>)

}  // namespace slim::cuda
