// Resizing along one axis. Each thread computes one element of the result.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/resize.h"

namespace slim::cuda {
namespace {

template <class T>
__device__ void resize(const ResizeParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    int64_t line = i;
    const int64_t column = split(line, p.inner);
    const ops::FilterWindow<T> window(p.filter, static_cast<T>(p.scale), p.inputs, split(line, p.outputs));
    T sum = 0, total = 0;
#pragma unroll 1
    for (int64_t at = window.begin; at < window.end; ++at) {
      const T weight = window.weight(p.filter, at);
      sum += weight * load<T>(p.input_type, p.input, (line * p.inputs + at) * p.inner + column);
      total += weight;
    }
    store(p.out_type, p.out, i, total != 0 ? sum / total : sum);
  });
}

}  // namespace

SLIM_KERNEL(resize_float32, ResizeParameters, resize<float>)
SLIM_KERNEL(resize_float64, ResizeParameters, resize<double>)

}  // namespace slim::cuda
