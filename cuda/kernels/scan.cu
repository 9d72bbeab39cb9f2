// Running sums and nonzero. A long line takes three launches, so that no block waits for another: the segments'
// totals, the running sum of those, and each segment from there.
#include <cub/block/block_scan.cuh>

#include "core/ops/categories.h"
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/scan.h"

namespace slim::cuda {
namespace {

template <class Sum>
using BlockScan = cub::BlockScan<Sum, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// Visits the type of a tensor whose sums are kept as Sum. Unsigned sums wrap as signed integers should.
template <class Sum, class Visit>
__device__ void with_summed_type(DType dtype, const Visit& visit) {
  if constexpr (std::is_same_v<Sum, float>) {
    with_type<float, Half, BFloat16>(dtype, visit);
  } else if constexpr (std::is_same_v<Sum, double>) {
    visit.template operator()<double>();
  } else {
    with_type<int64_t, bool, int32_t, uint8_t, int16_t, int8_t>(dtype, visit);
  }
}

template <class Sum>
__device__ Sum load(const ScanParameters& p, int64_t offset) {
  Sum value = 0;
  with_summed_type<Sum>(p.input_type, [&]<class T>() { value = cast<Sum>(static_cast<const T*>(p.input)[offset]); });
  return value;
}

template <class Sum>
__device__ void store(const ScanParameters& p, int64_t offset, Sum value) {
  with_summed_type<Sum>(p.out_type, [&]<class T>() { static_cast<T*>(p.out)[offset] = cast<T>(value); });
}

__device__ int64_t start_of(const ScanParameters& p, int64_t line) {
  return line / p.inner * p.length * p.inner + line % p.inner;
}

// A thread walks one line: for lines that are short, or many and side by side.
template <class Sum>
__device__ void scan_lines(const ScanParameters& p) {
  for_each_index(p.lines, [&](int64_t line) {
    Sum sum = 0;
#pragma unroll 1
    for (int64_t i = 0, offset = start_of(p, line); i < p.length; ++i, offset += p.inner) {
      sum += load<Sum>(p, offset);
      store(p, offset, sum);
    }
  });
}

// A block takes one segment. Without `out`, it writes only the segment's total.
template <class Sum>
__device__ void scan_segments(const ScanParameters& p) {
  __shared__ typename BlockScan<Sum>::TempStorage storage;
  const uint32_t segment = blockIdx.x % p.segments;
  const int64_t start = start_of(p, blockIdx.x / p.segments);
  const int64_t first = int64_t{segment} * kScanSegment + threadIdx.x * kScanItems;
  Sum items[kScanItems];
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    items[i] = first + i < p.length ? load<Sum>(p, start + (first + i) * p.inner) : 0;
  }
  BlockScan<Sum>(storage).InclusiveSum(items, items);
  Sum* totals = static_cast<Sum*>(p.totals);
  if (p.out == nullptr) {
    if (threadIdx.x == kThreads - 1) {
      totals[blockIdx.x] = items[kScanItems - 1];
    }
    return;
  }
  const Sum carried = segment > 0 ? totals[blockIdx.x - 1] : 0;
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    if (first + i < p.length) {
      store(p, start + (first + i) * p.inner, carried + items[i]);
    }
  }
}

// A block takes a line, a stretch at a time.
template <class T>
__device__ void scan_rarely(const RareScanParameters& p) {
  using SoFar = ops::SoFar<T>;
  __shared__ typename BlockScan<SoFar>::TempStorage storage;
  const auto join = [&](const SoFar& a, const SoFar& b) { return ops::joined_runs(p.running, a, b); };
#pragma unroll 1
  for (int64_t line = blockIdx.x; line < p.lines; line += gridDim.x) {
    const int64_t start = line / p.inner * p.length * p.inner + line % p.inner;
    T* values = static_cast<T*>(p.values) + start;
    SoFar carried{};
#pragma unroll 1
    for (int64_t first = 0; first < p.length; first += kThreads) {
      const int64_t at = first + threadIdx.x;
      SoFar own{at < p.length ? values[at * p.inner] : T{}, at}, all;
      BlockScan<SoFar>(storage).InclusiveScan(own, own, join, all);
      own = first > 0 ? join(carried, own) : own;
      carried = first > 0 ? join(carried, all) : all;
      if (at < p.length) {
        values[at * p.inner] = own.value;
      }
      if (at < p.length && p.indices != nullptr) {
        p.indices[start + at * p.inner] = own.index;
      }
      __syncthreads();
    }
  }
}

__device__ void write_positions(const NonzeroParameters& p) {
  __shared__ BlockScan<int>::TempStorage storage;
  const int64_t first = int64_t{blockIdx.x} * kScanSegment + threadIdx.x * kScanItems;
  uint32_t found = 0;
#pragma unroll
  for (int i = 0; i < kScanItems; ++i) {
    found |= first + i < p.length && p.mask[first + i] ? 1U << i : 0;
  }
  int earlier = 0;
  BlockScan<int>(storage).ExclusiveSum(__popc(found), earlier);
  int64_t row = (blockIdx.x > 0 ? p.totals[blockIdx.x - 1] : 0) + earlier;
  for (; found != 0 && row < p.count; found &= found - 1, ++row) {
    int64_t position = first + __ffs(found) - 1;
#pragma unroll 1
    for (int d = p.rank - 1; d >= 0; --d) {
      p.out[d * p.count + row] = position % p.sizes[d];
      position /= p.sizes[d];
    }
  }
}

__device__ void repeat_positions(const RepeatParameters& p) {
  for_each_index(max(p.repeats, p.total), [&](int64_t i) {
    SLIM_REQUIRE(i >= p.repeats || p.ends[i] >= (i > 0 ? p.ends[i - 1] : 0), "repeats must not be negative");
    SLIM_REQUIRE(p.ends[p.repeats - 1] == p.total, "the repeats do not add up to output_size");
    if (i < p.total) {
      cuda::store(p.dtype, p.out, i, ops::first_above(p.ends, p.repeats, i));
    }
  });
}

}  // namespace

#define SLIM_SCANS(name, Sum)                                     \
  SLIM_KERNEL(scan_lines_##name, ScanParameters, scan_lines<Sum>) \
  SLIM_KERNEL(scan_segments_##name, ScanParameters, scan_segments<Sum>)

SLIM_SCANS(int64, uint64_t)
SLIM_SCANS(float32, float)
SLIM_SCANS(float64, double)
SLIM_KERNEL(rare_scan_int64, RareScanParameters, scan_rarely<int64_t>)
SLIM_KERNEL(rare_scan_float64, RareScanParameters, scan_rarely<double>)
SLIM_KERNEL(rare_scan_complex128, RareScanParameters, scan_rarely<Complex<double>>)
SLIM_KERNEL(nonzero, NonzeroParameters, write_positions)
SLIM_KERNEL(repeat_interleave, RepeatParameters, repeat_positions)

}  // namespace slim::cuda
