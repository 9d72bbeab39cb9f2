// New views of a tensor's storage. None of them copies, but reshape() where it has to.
#pragma once

#include "core/tensor.h"

namespace slim {

// `offset` counts elements from the start of the storage.
inline SlimTensor as_strided(const SlimTensor& self, IntSpan sizes, IntSpan strides, int64_t offset) {
  return {self.storage(), self.dtype(), sizes, strides, offset};
}

// `increment` counts elements from self's first, and may be negative.
inline SlimTensor reinterpret(const SlimTensor& self, IntSpan sizes, IntSpan strides, int64_t increment) {
  int64_t offset = 0;
  require(!__builtin_add_overflow(self.storage_offset(), increment, &offset), "the storage offset overflows 64 bits");
  return as_strided(self, sizes, strides, offset);
}

// A view with another dtype that starts `offset_bytes` after the pool's first element.
SlimTensor alloc_from_pool(const SlimTensor& pool, int64_t offset_bytes, DType dtype, IntSpan sizes, IntSpan strides);

SlimTensor permute(const SlimTensor& self, IntSpan order);
SlimTensor transpose(const SlimTensor& self, int64_t dim0, int64_t dim1);
// Broadcasts to `sizes`, with stride 0 in each dimension that is added or grown.
SlimTensor expand(const SlimTensor& self, IntSpan sizes);
// Keeps one element of each dimension in which `layout`, a list of strides, is 0.
SlimTensor without_broadcasts(const SlimTensor& self, IntSpan layout);
SlimTensor narrow(const SlimTensor& self, int64_t dim, int64_t start, int64_t length);
SlimTensor unsqueeze(const SlimTensor& self, int64_t dim);
// Drops `dim`, keeping its element `index`.
SlimTensor select(const SlimTensor& self, int64_t dim, int64_t index);
// One size may be -1. A view if the strides allow one, else a contiguous copy.
SlimTensor reshape(const SlimTensor& self, IntSpan sizes);

}  // namespace slim
