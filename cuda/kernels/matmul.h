// The parameters and the tilings of the kernels for int4, grouped and scaled products, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

// core/ops/matmul.h gives the layout. A block makes kColumns columns of up to 8 or 32 rows.
struct Int4Parameters {
  static constexpr int kColumns = 16;
  const uint32_t* input;  // pairs of bfloat16, as are the scales
  const uint32_t* words;
  const uint32_t* scales;
  BFloat16* out;
  int32_t rows, columns, steps, step_words;
  int32_t group_shift;  // from a word's number to its group's
};

// A block makes a tile of kTile x kTile.
struct GroupedParameters {
  static constexpr int kTile = 64;
  static constexpr int kBlock = 128;
  struct Matrices {  // the columns of the factors are what is summed over
    void* data;
    int64_t group_stride, row_stride, column_stride;
    bool in_chunks;  // each row is dense and made of aligned chunks
  };
  Matrices a, b, out;
  const int32_t* ends;
  int32_t groups, rows, columns, depth, row_tiles, column_tiles;
  bool ragged_rows;  // or else a ragged depth
};

// out = sums * scales[0] * scales[1] + bias. The sums and `out` are contiguous.
struct ScaleParameters {
  struct Term {
    const void* data;  // or null
    int64_t row_stride, column_stride;
    DType dtype;
  };
  const float* sums;
  void* out;
  Term scales[2], bias;
  int64_t count, columns;
  DType dtype;
};

}  // namespace slim::cuda
