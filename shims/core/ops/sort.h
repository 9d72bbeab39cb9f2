// The arguments of sort and topk, checked, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// The first `count` elements of each line of `input` along `dim`, in order, and where they were. NaN is larger than
// any number, and equal elements keep their order. The three tensors have at least one dimension.
struct Sort {
  SlimTensor input;
  int64_t dim, count;
  bool descending;
  SlimTensor values, indices;  // new, for the device to fill; the indices are int64
  bool scalar;                 // the caller's tensor was 0-d

  // `values` and `indices` with the caller's rank.
  std::array<SlimTensor, 2> results() const;
};

// The results are laid out like the input.
Sort check_sort(const SlimTensor& input, int64_t dim, bool descending);
// The results are contiguous.
Sort check_topk(const SlimTensor& input, int64_t k, int64_t dim, bool largest);

}  // namespace slim::ops
