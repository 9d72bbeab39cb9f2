// Attention to a paged cache. A block takes one token's queries of a group of heads, so that they share each load of a
// key or a value, and one run of its keys. It goes through those 256 at a time with an online softmax: a thread scores
// one key, a warp weighs one query's scores, and then the threads lie across the values' depth.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/paged.h"

namespace slim::cuda {
namespace {

using ops::kPageTokens;
using ops::PageLayout;

constexpr int kWarp = 32;
constexpr int kColumns = kPagedMostDepth / kThreads;  // of the values, for each thread

__device__ float element(const PagedRows& rows, int64_t token, int64_t head, int64_t at) {
  return load<float>(rows.dtype, rows.data, token * rows.token_stride + head * rows.head_stride + at * rows.stride);
}

// The offset of a head's part of the page that holds a token's `position`, or -1 if there is no such page.
__device__ int64_t part_of(const PageLayout& l, int64_t token, int64_t position, int64_t head) {
  const int64_t row = l.rows[token];
  const bool listed = row >= 0 && row < l.conversations && position >= 0 && position / kPageTokens < l.table_width;
  const int64_t page = listed ? l.table[row * l.table_width + position / kPageTokens] : -1;
  if (page < 0 || page >= l.pages) {
    SLIM_FAIL("a row, a position or a page of the cache is out of range");
    return -1;
  }
  return page * l.page_size + head * l.head_size;
}

__device__ void store_tokens(const PagedStoreParameters& p) {
  const PageLayout& l = p.layout;
  const int64_t depth = l.key_depth + l.value_depth;
  for_each_index(l.tokens * l.heads * depth, [&](int64_t token) {
    const int64_t d = split(token, depth);
    const int64_t head = split(token, l.heads);
    const int64_t position = p.positions[token];
    const int64_t part = position < 0 ? -1 : part_of(l, token, position, head);
    const int64_t slot = position % kPageTokens;
    if (part >= 0 && d < l.key_depth) {
      store(l.dtype, l.layer, part + d * kPageTokens + slot, element(p.key, token, head, d));
    } else if (part >= 0) {
      store(l.dtype, l.layer, part + l.key_depth * kPageTokens + slot * l.value_stride + d - l.key_depth,
            element(p.value, token, head, d - l.key_depth));
    }
  });
}

struct Shared {
  alignas(16) float queries[kPagedQueries * kPagedMostDepth];  // and at the end, the sums of the teams
  float weights[kPagedQueries][kThreads];
  int64_t values[kThreads];  // the offset of each key's
  float highest[kPagedQueries], total[kPagedQueries], rescale[kPagedQueries];
};

template <class T>
__device__ void attend_run(const PagedAttentionParameters& p, Shared& shared) {
  auto& [queries, weights, values, highest, total, rescale] = shared;
  const PageLayout& l = p.layout;
  const T* const cache = reinterpret_cast<const T*>(l.layer);
  const int thread = threadIdx.x;
  const int key_depth = l.key_depth;
  const int value_depth = l.value_depth;
  int64_t token = blockIdx.x;
  const int64_t run = split(token, p.splits);
  const int64_t in_group = split(token, (p.group + kPagedQueries - 1) / kPagedQueries) * kPagedQueries;
  const int64_t key_head = split(token, l.heads);
  const int64_t first_head = key_head * p.group + in_group;
  const int count = min(p.group - in_group, int64_t{kPagedQueries});
  const int64_t first = p.first[token];
  const int64_t keys = p.last[token] + 1 - first;
  SLIM_REQUIRE(first >= 0 && keys > 0 && keys <= l.table_width * kPageTokens, "a token's keys are out of range")
  const int64_t end = first + keys * (run + 1) / p.splits;

  for (int i = thread; i < kPagedQueries * key_depth; i += kThreads) {
    const int q = i % kPagedQueries;
    queries[i] = q < count ? element(p.query, token, first_head + q, i / kPagedQueries) * p.scale : 0;
  }
  if (thread < kPagedQueries) {
    highest[thread] = -INFINITY;
    total[thread] = 0;
  }
  // Shallow values leave threads over, so several teams share out the keys.
  const int width = min(value_depth, kThreads);
  const int teams = kThreads / width;
  const int team = thread / width;
  const int column = thread % width;
  float sums[kColumns][kPagedQueries] = {};

  for (int64_t start = first + keys * run / p.splits; start < end; start += kThreads) {
    __syncthreads();
    const int64_t position = start + thread;
    const int64_t part = position < end ? part_of(l, token, position, key_head) : -1;
    float scores[kPagedQueries] = {};
    if (part >= 0) {
      const T* key = cache + part + position % kPageTokens;
#pragma unroll 8
      for (int d = 0; d < key_depth; ++d) {
        const float factor = cast<float>(key[d * kPageTokens]);
#pragma unroll
        for (int q = 0; q < kPagedQueries; ++q) {
          scores[q] += queries[d * kPagedQueries + q] * factor;
        }
      }
    }
    values[thread] = part < 0 ? 0 : part + key_depth * kPageTokens + position % kPageTokens * l.value_stride;
#pragma unroll
    for (int q = 0; q < kPagedQueries; ++q) {
      float score = p.softcap != 0 ? p.softcap * tanhf(scores[q] / p.softcap) : scores[q];
      if (p.bias.data != nullptr && part >= 0 && q < count) {
        score += element(p.bias, token, first_head + q, position);
      }
      weights[q][thread] = part >= 0 ? score : -INFINITY;
    }
    __syncthreads();
    if (const int q = thread / kWarp; q < kPagedQueries) {
      const float before = highest[q];
      float top = before;
      for (int key = thread % kWarp; key < kThreads; key += kWarp) {
        top = fmaxf(top, weights[q][key]);
      }
      for (int apart = kWarp / 2; apart > 0; apart /= 2) {
        top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, apart));
      }
      const float shift = top == -INFINITY ? 0 : top;
      float sum = 0;
      for (int key = thread % kWarp; key < kThreads; key += kWarp) {
        sum += weights[q][key] = expf(weights[q][key] - shift);
      }
      for (int apart = kWarp / 2; apart > 0; apart /= 2) {
        sum += __shfl_xor_sync(kWholeWarp, sum, apart);
      }
      __syncwarp();
      if (thread % kWarp == 0) {
        rescale[q] = expf(before - shift);
        total[q] = total[q] * rescale[q] + sum;
        highest[q] = top;
      }
    }
    __syncthreads();
    const int filled = min(end - start, int64_t{kThreads});
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (const int d = column + c * kThreads; team < teams && d < value_depth) {
#pragma unroll
        for (int q = 0; q < kPagedQueries; ++q) {
          sums[c][q] *= rescale[q];
        }
#pragma unroll 4
        for (int key = team; key < filled; key += teams) {
          const float value = cast<float>(cache[values[key] + d]);
#pragma unroll
          for (int q = 0; q < kPagedQueries; ++q) {
            sums[c][q] += weights[q][key] * value;
          }
        }
      }
    }
  }

  __syncthreads();
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
#pragma unroll
    for (int q = 0; q < kPagedQueries; ++q) {
      queries[q * kPagedMostDepth + c * kThreads + thread] = sums[c][q];
    }
  }
  __syncthreads();
  for (int i = thread; i < count * (value_depth + 2); i += kThreads) {
    const int q = i / (value_depth + 2);
    const int d = i % (value_depth + 2);
    float result = d < value_depth ? 0 : d == value_depth ? highest[q] : total[q];
    for (int other = 0; d < value_depth && other < teams; ++other) {
      result += queries[q * kPagedMostDepth + other * width + d];
    }
    p.partial[((token * l.heads * p.group + first_head + q) * p.splits + run) * (value_depth + 2) + d] = result;
  }
}

__device__ void attend_runs(const PagedAttentionParameters& p) {
  __shared__ Shared shared;
  with_type<float, Half, BFloat16>(p.layout.dtype, [&]<class T>() { attend_run<T>(p, shared); });
}

__device__ void merge_runs(const PagedAttentionParameters& p) {
  const int64_t depth = p.layout.value_depth;
  const int64_t heads = p.layout.heads * p.group;
  for_each_index(p.layout.tokens * heads * depth, [&](int64_t i) {
    int64_t query = i;
    const int64_t d = split(query, depth);
    const float* runs = p.partial + query * p.splits * (depth + 2);
    const float sink = p.sinks.data != nullptr ? element(p.sinks, 0, query % heads, 0) : -INFINITY;
    float highest = sink;
    for (int64_t run = 0; run < p.splits; ++run) {
      highest = fmaxf(highest, runs[run * (depth + 2) + depth]);
    }
    float total = expf(sink - highest);
    float sum = 0;
    for (int64_t run = 0; run < p.splits; ++run, runs += depth + 2) {
      const float weight = expf(runs[depth] - highest);
      sum += weight * runs[d];
      total += weight * runs[depth + 1];
    }
    store(p.query.dtype, p.out, i, sum / total);
  });
}

}  // namespace

SLIM_KERNEL(store_in_pages, PagedStoreParameters, store_tokens)
extern "C" __global__ void __launch_bounds__(kThreads, __CUDA_ARCH__ < 800 ? 1 : 2)  // sm_75 needs more registers
    attend_to_pages(const __grid_constant__ PagedAttentionParameters p) {
  attend_runs(p);
}
SLIM_KERNEL(merge_pages, PagedAttentionParameters, merge_runs)

}  // namespace slim::cuda
