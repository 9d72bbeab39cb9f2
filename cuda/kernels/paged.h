// The parameters of the kernels on a paged cache, shared with the host.
#pragma once

#include "core/ops/page_layout.h"

namespace slim::cuda {

inline constexpr int kPagedQueries = 4;       // of one group of heads, that a block takes
inline constexpr int kPagedMostDepth = 1024;  // of keys and of values

// A tensor of [tokens, heads, depth]. Strides are in elements.
struct PagedRows {
  const void* data;
  DType dtype;
  int64_t token_stride, head_stride, stride;
};

struct PagedStoreParameters {
  ops::PageLayout layout;
  PagedRows key, value;
  const int64_t* positions;
};

struct PagedAttentionParameters {
  ops::PageLayout layout;
  PagedRows query, bias, sinks;  // the last two may have no data
  const int64_t *first, *last;
  int64_t group;  // query heads for each head of keys
  float scale, softcap;
  // The keys of each query are cut into `splits` runs. Each gives [tokens, heads, splits, value_depth + 2] of these:
  // the values summed with the weights exp(score - highest score), that highest score, and the sum of the weights.
  int64_t splits;
  float* partial;
  void* out;
};

}  // namespace slim::cuda
