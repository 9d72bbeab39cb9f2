// The parameters and the tiling of the attention kernel, shared with the host.
#pragma once

#include <cstdint>

namespace slim::cuda {

inline constexpr int kAttentionChunk = 16;  // bytes that are loaded at once

// A block keeps a tile of queries, one of keys and one of values in shared memory. They fit 64 KiB, which is all
// that sm_75 has, and a thread's part of the scores and of the output fits its registers.
struct AttentionTiling {
  int item_size, depth;  // the depth is 64, 128 or 256

  constexpr int row_bytes() const { return item_size * depth; }
  constexpr int queries() const { return row_bytes() == 1024 ? 32 : 64; }
  constexpr int keys() const { return row_bytes() == 1024 ? 16 : (row_bytes() == 512 || item_size == 4 ? 32 : 64); }
  constexpr int threads() const { return 2 * queries(); }  // a warp has 16 queries
  constexpr int shared_bytes() const { return (queries() + 2 * keys()) * row_bytes(); }
};

struct AttentionParameters {
  // [batch, heads, rows, columns]. In the query, key and value, rows are dense and made of aligned chunks.
  struct Operand {
    void* data;
    int64_t batch_stride, head_stride, row_stride, column_stride;
  };
  Operand query, key, value, out;
  Operand bias;      // its data may be null
  float* logsumexp;  // [batch, heads, logsumexp_rows], contiguous; rows past the queries get infinity
  int32_t heads, heads_per_key, queries, keys, key_depth, value_depth, logsumexp_rows, tiles;
  int32_t before, after;  // query i sees the keys from i - before to i + after
  float scale, masked_logsumexp;
  bool bias_is_float32;
};

}  // namespace slim::cuda
