// The parameters of the kernels of the scans and of nonzero, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "core/ops/running.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

inline constexpr int kScanItems = 4;                        // for each thread
inline constexpr int kScanSegment = kThreads * kScanItems;  // elements of one line that a block takes

// Both tensors are contiguous [outer, length, inner], and may be the same. Sums are int64, float32 or float64.
struct ScanParameters {
  const void* input;
  void* out;
  void* totals;  // [outer * inner, segments] sums: of each segment when written, and running when read
  DType input_type, out_type;
  int64_t lines, length, inner;
  uint32_t segments;
};

// `values` is scanned in place. Both are contiguous [outer, length, inner].
struct RareScanParameters {
  void* values;
  int64_t* indices;  // of extremes; otherwise null
  int64_t lines, length, inner;
  ops::Running running;
};

struct NonzeroParameters {
  static constexpr int kMostDims = 64;
  const bool* mask;
  const int64_t* totals;  // running, by segment
  int64_t* out;           // [rank, count]
  int64_t length, count;
  int rank;
  int64_t sizes[kMostDims];
};

struct RepeatParameters {
  const int64_t* ends;  // the running sums of the repeats
  void* out;
  int64_t repeats, total;
  DType dtype;
};

}  // namespace slim::cuda
