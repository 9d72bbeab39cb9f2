// searchsorted and histc. Each thread places one value.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/search.h"

namespace slim::cuda {
namespace {

// NaN is larger than any number, and goes after its equals.
__device__ void search(const SearchParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    with_type<float, int64_t, double>(p.dtype, [&]<class T>() {
      const T* line = static_cast<const T*>(p.sequence) + i / p.per_line * p.length;
      const T value = static_cast<const T*>(p.values)[i];
      int64_t low = value != value ? p.length : 0, high = p.length;
      while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        const bool before = p.right ? line[middle] <= value : line[middle] < value;
        low = before ? middle + 1 : low;
        high = before ? high : middle;
      }
      store(p.out_type, p.out, i, low);
    });
  });
}

__device__ void count_values(const HistogramParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    double value = 0;
    with_type<float, int32_t, int64_t, double>(p.dtype, [&]<class T>() { value = static_cast<const T*>(p.values)[i]; });
    if (const int64_t bin = p.bins.of(value); bin >= 0) {
      atomicAdd(reinterpret_cast<unsigned long long*>(p.counts + bin), 1ULL);
    }
  });
}

}  // namespace

SLIM_KERNEL(searchsorted, SearchParameters, search)
SLIM_KERNEL(histogram, HistogramParameters, count_values)

}  // namespace slim::cuda
