// Picks elements along a dimension, for the operators that are made of indexing.
#pragma once

#include "core/copy.h"
#include "entries/indexing.h"

namespace slim::composite {

// `count` indices from a function of the position, on the host.
template <class Index>
SlimTensor indices_from(int64_t count, const Index& index) {
  SlimTensor indices = empty({count}, DType::Int64);
  for (int64_t i = 0; i < count; ++i) {
    indices.data<int64_t>()[i] = index(i);
  }
  return indices;
}

inline SlimTensor take_along(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index) {
  std::vector<SlimTensor> indices(dim + 1);
  indices.back() = index;
  return index_tensor(on, self, indices);
}

// Indexing would count a negative one from the end. To look at those on a GPU would mean waiting for it.
inline void check_indices(const SlimTensor& index) {
  require(index.dtype() == DType::Int64 || index.dtype() == DType::Int32, "expected int64 or int32 indices, got ",
          index);
  if (index.device().is_cpu()) {
    const SlimTensor values = slim::contiguous(to(index, DType::Int64, kCpu));
    for (const int64_t value : std::span(values.data<int64_t>(), values.numel())) {
      require(value >= 0, "index ", value, " is negative");
    }
  }
}

}  // namespace slim::composite
