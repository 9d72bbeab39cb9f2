// The parameters of the embedding bag's kernel, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

struct BagParameters {
  const void* weight;
  const void *indices, *offsets, *factors;  // contiguous; the factors may be null
  void *out, *bag_of, *sizes;
  void* winners;  // null unless it takes maxima
  int64_t rows, width, row_stride, column_stride, index_count, offset_count, bags, padding_index;
  DType dtype, index_type;
  bool averages;
};

}  // namespace slim::cuda
