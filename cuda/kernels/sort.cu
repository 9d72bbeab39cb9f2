// Sorting: tiles in shared memory, then merges of pairs of runs. For topk, every run keeps only its first k entries.
//
// An entry is a key whose unsigned order is the wanted one, and then the element's index. No two are equal, so the
// sort is stable.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/sort.h"

namespace slim::cuda {
namespace {

struct NarrowEntry {  // for elements of up to 4 bytes
  uint64_t bits;

  __device__ static NarrowEntry of(uint64_t key, uint32_t index) { return {key << 32 | index}; }
  __device__ uint32_t index() const { return static_cast<uint32_t>(bits); }
  __device__ bool operator<(NarrowEntry other) const { return bits < other.bits; }
};

struct alignas(16) WideEntry {
  uint64_t key, position;

  __device__ static WideEntry of(uint64_t key, uint32_t index) { return {key, index}; }
  __device__ uint32_t index() const { return static_cast<uint32_t>(position); }
  __device__ bool operator<(WideEntry other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// All NaNs have the largest key, and both zeros have the same.
__device__ uint64_t key_of(const SortParameters& p, int64_t offset) {
  uint64_t key = 0;
  with_unit<uint32_t, uint16_t, uint64_t, uint8_t>(
      p.item_size, [&]<class Unit>() { key = static_cast<const Unit*>(p.input)[offset]; });
  const uint64_t sign = uint64_t{1} << (8 * p.item_size - 1);
  if (p.infinity != 0) {
    const uint64_t magnitude = key & (sign - 1);
    key = magnitude > p.infinity ? sign + p.infinity + 1 : ((key & sign) != 0 ? sign - magnitude : sign + magnitude);
  } else if (p.is_signed) {
    key ^= sign;
  }
  return p.descending ? ~key : key;
}

__device__ int64_t run_length(const SortParameters& p, const SortRuns& runs, int64_t run) {
  return max(min(p.length - run * runs.span, runs.pitch), int64_t{0});
}

template <class Entry>
__device__ void put(const SortParameters& p, int64_t line, int64_t run, int64_t rank, Entry entry) {
  if (rank >= run_length(p, p.to, run)) {
    return;
  }
  if (p.to.per_line > 1) {
    static_cast<Entry*>(p.to.entries)[(line * p.to.per_line + run) * p.to.pitch + rank] = entry;
    return;
  }
  p.indices[line * p.count + rank] = entry.index();
  move_element(p.item_size, p.values, line * p.count + rank, p.input, line * p.line_stride + entry.index() * p.stride);
}

// A bitonic network over spans whose length is a power of two. Short lines share a block, one pair to a thread.
template <class Entry>
__device__ void sort_spans(const SortParameters& p) {
  __shared__ Entry tile[kSortTile];
  const int span = static_cast<int>(p.to.span), size = max(span, 2 * kThreads), shift = __popc(span - 1);
  const uint32_t per_line = p.to.per_line;  // above 1 only if a span fills the block
  const int64_t run = blockIdx.x % per_line, first_line = int64_t{blockIdx.x / per_line} * (size >> shift);
  const int used = static_cast<int>(min(p.lines - first_line, int64_t{size >> shift})) << shift;
#pragma unroll 1
  for (int i = threadIdx.x; i < used; i += kThreads) {
    const int64_t line = first_line + (i >> shift), index = run * span + (i & (span - 1));
    tile[i] = Entry::of(index < p.length ? key_of(p, line * p.line_stride + index * p.stride) : ~uint64_t{0}, index);
  }
  __syncthreads();
  for (int width = 2; width <= span; width *= 2) {
    for (int gap = width / 2; gap > 0; gap /= 2) {
#pragma unroll 1
      for (int pair = threadIdx.x; pair < used / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const int high = 2 * gap == width ? low ^ (width - 1) : low + gap;
        const Entry a = tile[low], b = tile[high];
        if (b < a) {
          tile[low] = b;
          tile[high] = a;
        }
      }
      __syncthreads();
    }
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < used; i += kThreads) {
    put(p, first_line + (i >> shift), run, i & (span - 1), tile[i]);
  }
}

// A thread moves one entry: its new rank is its old one, plus the number of smaller entries in the other run.
template <class Entry>
__device__ void merge_runs(const SortParameters& p) {
  for_each_index(p.lines * p.from.per_line * p.from.pitch, [&](int64_t i) {
    const int64_t rank = i % p.from.pitch, run = i / p.from.pitch % p.from.per_line;
    if (rank >= run_length(p, p.from, run)) {
      return;
    }
    const Entry* entries = static_cast<const Entry*>(p.from.entries);
    const Entry entry = entries[i];
    const int64_t other = i - rank + ((run ^ 1) - run) * p.from.pitch;
    uint32_t low = 0, high = run_length(p, p.from, run ^ 1);
    while (low < high) {
      const uint32_t middle = (low + high) / 2;
      if (entries[other + middle] < entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    put(p, i / p.from.pitch / p.from.per_line, run / 2, rank + low, entry);
  });
}

}  // namespace

SLIM_KERNEL(sort_narrow, SortParameters, sort_spans<NarrowEntry>)
SLIM_KERNEL(sort_wide, SortParameters, sort_spans<WideEntry>)
SLIM_KERNEL(merge_narrow, SortParameters, merge_runs<NarrowEntry>)
SLIM_KERNEL(merge_wide, SortParameters, merge_runs<WideEntry>)

}  // namespace slim::cuda
