// The arguments of the operators on a paged cache of keys and values, checked, for any device.
#pragma once

#include "core/ops/page_layout.h"
#include "core/tensor.h"

namespace slim::ops {

// One layer of a cache, and the conversations that a step's tokens belong to. The tensors are contiguous.
struct PagedLayer {
  SlimTensor cache, table, rows;
  PageLayout layout;
};

struct PagedStore {
  PagedLayer layer;
  SlimTensor key, value;  // [tokens, heads, depth]
  SlimTensor positions;   // a token with a negative one is padding
};

struct PagedAttention {
  PagedLayer layer;
  SlimTensor query, out;   // [tokens, heads, depth]; `out` is new and contiguous
  SlimTensor first, last;  // the positions of the keys that each token sees
  SlimTensor bias;         // [tokens, heads, positions], or undefined
  SlimTensor sinks;        // [heads], or undefined
  float scale, softcap;
};

// `offset` and `page_size` are in elements of the cache. A float32 cache with half as many columns holds float16.
PagedLayer check_paged_layer(const SlimTensor& cache, const SlimTensor& table, const SlimTensor& rows, int64_t offset,
                             int64_t page_size, int64_t heads, int64_t key_depth, int64_t value_depth);
PagedStore check_paged_store(PagedLayer layer, const SlimTensor& key, const SlimTensor& value,
                             const SlimTensor& positions);
PagedAttention check_paged_attention(PagedLayer layer, const SlimTensor& query, const SlimTensor& first,
                                     const SlimTensor& last, const SlimTensor* bias, const SlimTensor* sinks,
                                     double scale, double softcap);

}  // namespace slim::ops
