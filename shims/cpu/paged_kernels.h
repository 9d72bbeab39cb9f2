// The contract of the vector loop under attention to a paged cache. As cpu/kernels.h, it defines no function.
#pragma once

#include "core/ops/page_layout.h"

namespace slim::cpu {

inline constexpr int kPagedQueries = 6;
inline constexpr int64_t kPagedBlockPages = 16;
inline constexpr int64_t kPagedBlockKeys = kPagedBlockPages * ops::kPageTokens;

// NOLINTBEGIN(*-c-arrays): std::array would bring functions

// A few queries that share a head of keys, and a block of those keys. Keys are counted from the first page's first.
struct PagedBlock {
  const float* queries;  // [count, key_depth], scaled
  int64_t count, key_depth, value_stride;
  const std::byte* pages[kPagedBlockPages];  // the head's part of each
  int64_t page_count;
  int64_t begin[kPagedQueries], end[kPagedQueries];  // the keys that each query sees, which may be none
  const float* bias[kPagedQueries];                  // or nulls
  float softcap;                                     // or 0
  bool cold;                                         // the pages are unlikely to be in the processor's caches
  // For each query value_stride + 2 results: the values summed with the weights exp(score - highest score), then that
  // highest score, and the sum of the weights.
  float* out;
};

// NOLINTEND(*-c-arrays)

}  // namespace slim::cpu
