// The arguments of the CPU operators' entry points.
#pragma once

#include <string_view>

#include "abi/boundary.h"
#include "core/blocked.h"

namespace slim::abi {

// A weight of a fused operator, which alone may be blocked.
inline const SlimTensor& weight_on_cpu(AtenTensorHandle handle) { return unwrap_on(DeviceType::CPU, handle); }

// These are out of line, which keeps a hundred entry points small.
const SlimTensor& on_cpu(AtenTensorHandle handle);
const SlimTensor* optional_on_cpu(const AtenTensorHandle* handle);
std::optional<DType> optional_dtype(const int32_t* code);
std::string_view text(const char* characters);
std::string_view optional_text(const char* const* characters, std::string_view otherwise);

// A list of anything but sizes.
template <class T>
std::span<const T> list_of(const T* items, int64_t count) {
  require(count >= 0 && (items != nullptr || count == 0), "a list of ", count, " items is null or too short");
  return {items, static_cast<size_t>(count)};
}

// The arguments with which an operator is told what kind of tensor to make. Any of them may be null.
struct TensorOptions {
  const int32_t *dtype, *layout, *device;
  int32_t device_index;

  SlimTensor empty(IntSpan sizes, DType default_dtype, Device default_device = kCpu) const;
  SlimTensor empty_like(const SlimTensor& like, const int32_t* memory_format) const;
};

}  // namespace slim::abi
