// Brings tensors into the form that the kernels read, copying only those that are not in it.
#pragma once

#include "core/copy.h"
#include "core/views.h"

namespace slim::cpu {

inline bool has_dense_rows(const SlimTensor& tensor) { return tensor.stride(-1) == 1 || tensor.size(-1) == 1; }

inline int64_t byte_stride(const SlimTensor& tensor, int64_t dim) { return tensor.stride(dim) * tensor.item_size(); }

// `tensor` in `dtype`, with its last dimension dense. The others stay broadcast where they were.
inline SlimTensor with_dense_rows(const SlimTensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype && has_dense_rows(tensor)) {
    return tensor;
  }
  SlimTensor distinct = tensor;
  for (int64_t dim = 0; dim + 1 < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) {
      distinct = narrow(distinct, dim, 0, 1);
    }
  }
  return expand(copy_as(distinct, contiguous_strides(distinct.sizes()), dtype, kCpu), tensor.sizes());
}

}  // namespace slim::cpu
