// Between SlimTensor and its description in C.
#pragma once

#include "abi/boundary.h"
#include "core/blocked.h"

namespace slim::abi {

inline SlimTensorInfo info_of(const SlimTensor& tensor) {
  require(!is_blocked(tensor), tensor, " has the mkldnn layout, so its memory has no strides; clone it first");
  return {tensor.bytes(),
          tensor.sizes().data(),
          tensor.strides().data(),
          tensor.storage_offset(),
          static_cast<int32_t>(tensor.dim()),
          static_cast<int32_t>(tensor.dtype()),
          static_cast<int32_t>(tensor.device().type),
          tensor.device().index,
          tensor.storage()->read_only(),
          tensor.storage()->owns_data(),
          static_cast<uint8_t>(tensor.item_size())};
}

// A non-owning tensor.
inline SlimTensor tensor_of(const SlimTensorInfo& info) {
  const IntSpan sizes = ints(info.sizes, info.dim);
  const Dims strides = info.strides != nullptr ? Dims(ints(info.strides, info.dim)) : contiguous_strides(sizes);
  SlimTensor tensor = from_blob(info.data, sizes, strides, 0, dtype_from_code(info.dtype),
                                device_from_codes(info.device_type, info.device_index));
  if (info.read_only) {
    tensor.storage()->set_read_only();
  }
  return tensor;
}

}  // namespace slim::abi
