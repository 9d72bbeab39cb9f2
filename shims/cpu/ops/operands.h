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

// `tensor` in `dtype` and contiguous.
inline SlimTensor contiguous_as(const SlimTensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? contiguous(tensor)
                                 : copy_as(tensor, contiguous_strides(tensor.sizes()), dtype, kCpu);
}

// Operators outside the hot path compute in one of two types, and so need no code for each dtype.
inline DType widest_like(DType dtype) {
  const DTypeKind kind = kind_of(dtype);
  if (kind == DTypeKind::Complex || kind == DTypeKind::Opaque) {
    fail(ErrorKind::Unsupported, "dtype ", dtype, " is not supported");
  }
  return kind == DTypeKind::Float ? DType::Float64 : DType::Int64;
}

// The same, with complex128 for complex numbers.
inline DType wide_dtype(DType dtype) {
  return kind_of(dtype) == DTypeKind::Complex ? DType::Complex128 : widest_like(dtype);
}

}  // namespace slim::cpu
