// Tensors as the opaque handles that cross the C ABI.
#pragma once

#include <memory>

#include "core/tensor.h"
#include "slimtensor/types.h"

struct AtenTensorOpaque : slim::Recycled<AtenTensorOpaque> {
  slim::SlimTensor tensor;
};

namespace slim {

// Adds to the number of live handles on the tensor's device.
void count_handles(const SlimTensor& tensor, int64_t change) noexcept;
int64_t live_handles(Device device);

// A new handle to the tensor that make() returns, which is built in place.
template <class Make>
AtenTensorHandle new_handle_from(const Make& make) {
  auto* handle = new AtenTensorOpaque{{}, make()};
  count_handles(handle->tensor, 1);
  return handle;
}

inline AtenTensorHandle new_handle(SlimTensor tensor) {
  return new_handle_from([&] { return std::move(tensor); });
}

inline void delete_handle(AtenTensorHandle handle) noexcept {
  if (handle != nullptr) {
    count_handles(handle->tensor, -1);
    delete handle;
  }
}

inline void assign_handle(AtenTensorHandle handle, SlimTensor tensor) {
  count_handles(handle->tensor, -1);
  count_handles(tensor, 1);
  handle->tensor = std::move(tensor);
}

struct HandleDeleter {
  void operator()(AtenTensorHandle handle) const noexcept { delete_handle(handle); }
};
using OwnedHandle = std::unique_ptr<AtenTensorOpaque, HandleDeleter>;

}  // namespace slim
