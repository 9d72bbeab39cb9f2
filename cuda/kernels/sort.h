// The parameters of the sorting kernels, shared with the host.
#pragma once

#include "cuda/kernels/grid.h"

namespace slim::cuda {

inline constexpr int kSortTile = 2048;  // entries that a block sorts in shared memory

// Each line is cut into spans of `span` elements. A run is the first `count` entries of a span, in order.
struct SortRuns {
  void* entries;  // [lines, per_line, pitch]
  int64_t span, per_line, pitch;
};

struct SortParameters {
  const void* input;
  void* values;  // [lines, count], like the indices
  int64_t* indices;
  int64_t lines, length, count, line_stride, stride;
  SortRuns from, to;  // a step that leaves one run per line writes the results, and no entries
  uint64_t infinity;  // its bits; 0 for integers
  int item_size;
  bool is_signed, descending;
};

}  // namespace slim::cuda
