// Random numbers, one thread to an element.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/random.h"

namespace slim::cuda {
namespace {

__device__ void draw_fractions(const FractionParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    const double fraction = ops::unit_interval(p.stream.bits(i).low, p.digits);
    with_type<float, Half, BFloat16, double>(p.dtype,
                                             [&]<class T>() { static_cast<T*>(p.out)[i] = cast<T>(fraction); });
  });
}

__device__ void draw_integers(const IntegerParameters& p) {
  for_each_index(p.count, [&](int64_t i) { p.out[i] = ops::integer_between(p.stream.bits(i), p.low, p.high); });
}

}  // namespace

SLIM_KERNEL(random_fractions, FractionParameters, draw_fractions)
SLIM_KERNEL(random_integers, IntegerParameters, draw_integers)

}  // namespace slim::cuda
