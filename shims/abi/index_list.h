// The list of optional tensors that indexing operators take.
#pragma once

#include <vector>

#include "abi/boundary.h"

namespace slim::abi {

inline SlimTensor index_or_none(AtenTensorHandle handle) { return handle != nullptr ? handle->tensor : SlimTensor(); }
inline SlimTensor index_or_none(const AtenTensorHandle* handle) {
  return handle != nullptr ? index_or_none(*handle) : SlimTensor();
}

// An entry is a handle or a pointer to one. Null gives an undefined tensor.
template <class Entry>
std::vector<SlimTensor> index_list(const Entry* entries, int64_t count) {
  require(count >= 0 && count <= kMaxRank && (entries != nullptr || count == 0), "a list of ", count,
          " indices is null, or outside the limits of 0 and ", kMaxRank);
  std::vector<SlimTensor> indices(count);
  std::transform(entries, entries + count, indices.begin(), [](Entry entry) { return index_or_none(entry); });
  return indices;
}

}  // namespace slim::abi
