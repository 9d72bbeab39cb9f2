// Where a paged cache keeps a layer's keys and values. The vector loops and the GPU's kernels include this.
//
// A page holds kPageTokens consecutive tokens of one conversation, for all layers. A layer's part has for each head
// the keys as [key_depth, kPageTokens], so that one vector scores a page, and then the values as
// [kPageTokens, value_stride].
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype_table.h"

namespace slim::ops {

inline constexpr int64_t kPageTokens = 16;

struct PageLayout {
  std::byte* layer;  // its part of the first page
  DType dtype;
  int64_t pages, page_size, head_size;  // the sizes are in elements
  int64_t heads, key_depth, value_depth;
  int64_t value_stride;  // value_depth, rounded up to a multiple of kPageTokens
  const int64_t* table;  // [conversations, table_width]: the pages of each, in order
  int64_t conversations, table_width;
  const int64_t* rows;  // of each token, its conversation
  int64_t tokens;
};

}  // namespace slim::ops
