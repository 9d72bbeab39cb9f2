// Matrix products and convolutions with a weight that is held in bfloat16, int8 or int4.
#pragma once

#include <functional>

#include "core/compact.h"
#include "cpu/backends.h"

namespace slim::cpu {

// The copy that is kept with a weight that is_compacted(). Of a scaled one, it is that of the weight before its scales.
CompactWeight compact_copy(const SlimTensor& weight);

// Rounds up to kBlockColumns columns of float32, with strides in bytes, into one panel of `form`. `spare` has room for
// [padded depth, kBlockColumns] floats.
void pack_panel(const CompactWeight& form, const std::byte* b, int64_t depth_stride, int64_t column_stride,
                int64_t columns, std::byte* spare, std::byte* panel);

// Makes `t` read the weight from this column, which starts a panel, and this row on.
void aim_at(Tile& t, const CompactWeight& b, int64_t column, int64_t row = 0);

// Bytes between rounded rows that meet this weight. It is an odd number of lines, so they share no set of the cache.
int64_t rounded_row_bytes(const CompactWeight& b);

// The left operand, in blocks of rows that a thread rounds once and keeps in its cache.
struct RowBlocks {
  struct Block {
    Tile tile;  // all that it has of `a`
    int64_t first, rows;
  };
  int64_t count, most_rows;
  int64_t nbytes;  // of the memory that a thread gives to `round`
  std::function<Block(int64_t block, std::byte* memory)> round;
};

// `results` finishes the sums, after `factors`, which is null or has a float32 for each column.
void multiply_blocks(const RowBlocks& a, const CompactWeight& b, const std::byte* factors, const Kernels& results,
                     const Epilogue& out);

// `a` is float32 [rows, depth] with dense rows, and no size is 0.
void compact_gemm(const SlimTensor& a, const CompactWeight& b, const Kernels& results, const Epilogue& out);

}  // namespace slim::cpu
