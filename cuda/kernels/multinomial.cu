// multinomial: a thread finds each element of the result by bisection.
#include "core/ops/categories.h"
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/multinomial.h"

namespace slim::cuda {
namespace {

__device__ void prepare_weights(const WeightParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    const double weight =
        p.dtype == DType::Float64 ? load<double>(p.dtype, p.weights, i) : load<float>(p.dtype, p.weights, i);
    SLIM_REQUIRE(ops::is_weight(weight), "a weight must be finite and not negative");
    p.out[i] = p.races ? ops::race_key(weight, p.stream.bits(i)) : weight;
  });
}

__device__ void draw_categories(const DrawParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    const double* sums = p.sums + i / p.samples * p.categories;
    const double last = sums[p.out != nullptr ? p.categories - 1 : 0];
    SLIM_REQUIRE(last > 0 && (p.out == nullptr || ops::is_weight(last)),
                 "the weights of a row must have a positive, finite sum");
    if (p.out != nullptr) {
      p.out[i] = ops::draw_category(sums, p.categories, p.stream.bits(i));
    }
  });
}

}  // namespace

SLIM_KERNEL(multinomial_weights, WeightParameters, prepare_weights)
SLIM_KERNEL(multinomial_draws, DrawParameters, draw_categories)

}  // namespace slim::cuda
