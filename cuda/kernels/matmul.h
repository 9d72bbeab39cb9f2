// The parameters and the tilings of the kernels for quantized weights, shared with the host.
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

// Each of `count` floats as the exact sum of three bfloat16, in pieces[3, count] from the smallest.
struct PiecesParameters {
  const float* whole;
  uint16_t* pieces;
  int64_t count;
};

}  // namespace slim::cuda
