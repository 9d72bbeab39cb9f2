// Embedding bags, one thread to an element of the result.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/embedding_bag.h"

namespace slim::cuda {
namespace {

// The thread of a bag's first column also writes what serves only gradients.
template <class T>
__device__ void reduce_bags(const BagParameters& p) {
  const int64_t threads = max(p.width, int64_t{1});
  const auto start = [&](int64_t bag) {
    return bag < p.offset_count ? load<int64_t>(p.index_type, p.offsets, bag) : p.index_count;
  };
  for_each_index(p.bags * threads, [&](int64_t i) {
    int64_t bag = i;
    const int64_t column = split(bag, threads);
    const int64_t begin = start(bag), end = start(bag + 1);
    SLIM_REQUIRE((bag > 0 ? begin >= 0 : begin == 0) && begin <= end && end <= p.index_count,
                 "offsets must rise from 0 to at most the number of indices");
    T result = 0;
    int64_t size = 0, winner = 0;
#pragma unroll 1
    for (int64_t at = begin; at < end; ++at) {
      const int64_t index = load<int64_t>(p.index_type, p.indices, at);
      SLIM_REQUIRE(index >= 0 && index < p.rows, "index out of range");
      if (column == 0) {
        store(p.index_type, p.bag_of, at, bag);
      }
      if (index == p.padding_index) {
        continue;
      }
      const T value = p.width > 0 ? load<T>(p.dtype, p.weight, index * p.row_stride + column * p.column_stride) : 0;
      if (p.winners == nullptr) {
        result += p.factors != nullptr ? value * load<T>(p.dtype, p.factors, at) : value;
      } else if (size == 0 || value > result) {
        result = value;
        winner = index;
      }
      ++size;
    }
    if (p.width > 0) {
      store(p.dtype, p.out, i, p.averages && size > 0 ? result / static_cast<T>(size) : result);
    }
    if (p.winners != nullptr) {
      store(p.index_type, p.winners, i, winner);
    }
    if (column == 0) {
      store(p.index_type, p.sizes, bag, size);
    }
  });
}

}  // namespace

SLIM_KERNEL(embedding_bag_float32, BagParameters, reduce_bags<float>)
SLIM_KERNEL(embedding_bag_float64, BagParameters, reduce_bags<double>)

}  // namespace slim::cuda
