// The parameters and the tiling of the attention kernel, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

// A block keeps a tile of queries, one of keys and one of values in shared memory. They fit 64 KiB, which is all
// that sm_75 has, and a thread's part of the scores and of the output fits its registers.
struct AttentionTiling {
  static constexpr int kMostDepth = 256;  // a deeper head is taken in slices
  int item_size, depth;                   // the depth is 64, 128 or 256
  int bands = 1;  // of 16 queries, to a warp. 16-bit floats up to a depth of 128 may have 2, and then no packs

  constexpr int row_bytes() const { return item_size * depth; }
  constexpr int threads() const { return row_bytes() == 1024 ? 64 : 128; }
  constexpr int queries() const { return bands * threads() / 2; }
  constexpr int keys() const {
    return row_bytes() == 1024 ? 16 : (bands * row_bytes() == 512 || item_size == 4 ? 32 : 64);
  }
  constexpr int shared_bytes() const { return (queries() + 2 * keys()) * row_bytes(); }
};

// The grid is [batch * packs * tiles, splits, slices of the values' depth]. A pack is `pack` heads that share their
// keys, and its row r is query r / pack of head r % pack.
struct AttentionParameters {
  static constexpr int kBiasRun = 4;  // a tile of keys starts at a multiple of this
  // [batch, heads, rows, columns]. In the query, key and value, rows are dense and made of aligned chunks.
  struct Operand {
    void* data;
    int64_t batch_stride, head_stride, row_stride;
  };
  Operand query, key, value, out;
  Operand bias;      // its data may be null. Rows are dense, and made of aligned runs of kBiasRun
  float* logsumexp;  // [batch, heads, logsumexp_rows], contiguous; rows past the queries get infinity
  // With several splits, each leaves its part of a row here, for the kernel that merges them: the weighted sum of the
  // values, the largest score, and the sum of the weights. [batch, heads, queries, splits, value_depth + 2].
  float* parts;
  Divisor pack, tiles, heads, heads_per_key;
  int32_t splits, first_key, split_keys;
  int32_t queries, keys, key_depth, value_depth, logsumexp_rows;
  int32_t before, after;  // query i sees the keys from i - before to i + after
  float scale, masked_logsumexp;
  DType dtype;
  bool bias_is_float32, skips_masked;
};

}  // namespace slim::cuda
