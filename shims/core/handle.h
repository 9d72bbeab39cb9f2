// Tensors as the opaque handles that cross the C ABI.
#pragma once

#include <memory>

#include "core/tensor.h"
#include "slimtensor/types.h"

struct AtenTensorOpaque {
  slim::SlimTensor tensor;

  // An undefined tensor counts as the CPU's.
  slim::Device counted_on() const { return tensor.defined() ? tensor.device() : slim::kCpu; }
};

namespace slim {

inline int64_t live_handles(Device device) { return ThreadCache::handle_count(device); }

// A new handle to the tensor that make() returns, which is built in place.
template <class Make>
AtenTensorHandle new_handle_from(const Make& make) {
  ThreadCache& cache = ThreadCache::current();
  void* memory = cache.handles.take(sizeof(AtenTensorOpaque));
  try {
    auto* handle = new (memory) AtenTensorOpaque{make()};
    cache.count_handles(handle->counted_on(), 1);
    return handle;
  } catch (...) {
    cache.handles.give(memory);
    throw;
  }
}

inline AtenTensorHandle new_handle(SlimTensor tensor) {
  return new_handle_from([&] { return std::move(tensor); });
}

inline void delete_handle(AtenTensorHandle handle) noexcept {
  if (handle != nullptr) {
    ThreadCache& cache = ThreadCache::current();
    cache.count_handles(handle->counted_on(), -1);
    handle->~AtenTensorOpaque();
    cache.handles.give(handle);
  }
}

// The usual cases of copying and deleting a handle, which make no call and so save no registers: a locked instruction
// waits for every store before it. They return null or false, with nothing done, in any other case.
[[gnu::always_inline]] inline AtenTensorHandle copy_handle_quickly(AtenTensorHandle handle) noexcept {
  ThreadCache* cache = ThreadCache::at_hand();
  if (cache == nullptr || handle == nullptr || !handle->tensor.is_plain() || cache->handles.empty()) [[unlikely]] {
    return nullptr;
  }
  StorageRef storage = handle->tensor.storage();  // before any store
  void* memory = cache->handles.take(sizeof(AtenTensorOpaque));
  cache->count_handles(kCpu, 1);
  return new (memory) AtenTensorOpaque{{std::move(storage), handle->tensor, Dims::Unspilled()}};
}

[[gnu::always_inline]] inline bool delete_handle_quickly(AtenTensorHandle handle) noexcept {
  ThreadCache* cache = ThreadCache::at_hand();
  if (cache == nullptr || handle == nullptr || !handle->tensor.is_plain() || cache->handles.full()) [[unlikely]] {
    return false;
  }
  const StorageRef storage = std::move(handle->tensor).take_storage();
  cache->handles.give(handle);
  cache->count_handles(kCpu, -1);
  return true;
}

inline void assign_handle(AtenTensorHandle handle, SlimTensor tensor) {
  ThreadCache& cache = ThreadCache::current();
  cache.count_handles(handle->counted_on(), -1);
  handle->tensor = std::move(tensor);
  cache.count_handles(handle->counted_on(), 1);
}

struct HandleDeleter {
  void operator()(AtenTensorHandle handle) const noexcept { delete_handle(handle); }
};
using OwnedHandle = std::unique_ptr<AtenTensorOpaque, HandleDeleter>;

}  // namespace slim
