// The tensor arguments of the CUDA operators.
#pragma once

#include "abi/index_list.h"

namespace slim::abi {

// A misaligned access would ruin the process's CUDA context.
inline const SlimTensor& unwrap_aligned(AtenTensorHandle handle) {
  const SlimTensor& tensor = unwrap(handle);
  require(tensor.device().is_cpu() || reinterpret_cast<uintptr_t>(tensor.bytes()) % tensor.item_size() == 0,
          "the address of ", tensor, " is not a multiple of its element size");
  return tensor;
}

inline const SlimTensor& on_gpu(AtenTensorHandle handle) {
  unwrap_on(DeviceType::CUDA, handle);
  return unwrap_aligned(handle);
}

inline const SlimTensor* optional_on_gpu(const AtenTensorHandle* handle) {
  return unwrap_optional_on(DeviceType::CUDA, handle) != nullptr ? &on_gpu(*handle) : nullptr;
}

}  // namespace slim::abi
