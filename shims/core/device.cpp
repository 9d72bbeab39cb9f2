#include "core/device.h"

#include <array>
#include <atomic>

#include "core/tensor.h"

namespace slim {
namespace {

template <class T>
using Registry = std::array<std::atomic<T*>, kDeviceTypes>;

constinit Registry<DeviceAllocator> allocators{};
constinit Registry<DeviceBackend> backends{};

const char* type_name(DeviceType type) { return type == DeviceType::CPU ? "cpu" : "cuda"; }

template <class T>
T& lookup(const Registry<T>& registry, DeviceType type) {
  T* entry = registry[static_cast<size_t>(type)].load(std::memory_order_acquire);
  if (entry == nullptr) [[unlikely]] {
    fail(ErrorKind::Device, "this build of slimtensor has no support for ", type_name(type), " devices");
  }
  return *entry;
}

}  // namespace

std::string to_text(Device device) {
  return device.index < 0 ? type_name(device.type) : concat(type_name(device.type), ":", int{device.index});
}

void DeviceBackend::run_model(int /*index*/, std::span<const SlimTensor> /*inputs*/,
                              const std::function<void(void*)>& body) {
  body(nullptr);
}

void register_allocator(DeviceType type, DeviceAllocator* allocator) noexcept {
  allocators[static_cast<size_t>(type)].store(allocator, std::memory_order_release);
}

void register_backend(DeviceType type, DeviceBackend* backend) noexcept {
  backends[static_cast<size_t>(type)].store(backend, std::memory_order_release);
}

DeviceAllocator& allocator_for(DeviceType type) { return lookup(allocators, type); }
DeviceBackend& backend_for(DeviceType type) { return lookup(backends, type); }

void empty_caches() {
  for (const auto& entry : allocators) {
    if (DeviceAllocator* allocator = entry.load(std::memory_order_acquire)) {
      allocator->empty_cache();
    }
  }
}

Device resolve_accelerator(int32_t type, int32_t index) {
  if (type < 0 || type >= kDeviceTypes) {
    fail(ErrorKind::Device, "unknown device type ", type, "; slimtensor has cpu (0) and cuda (1)");
  }
  const auto known = static_cast<DeviceType>(type);
  return {known, static_cast<int8_t>(backend_for(known).resolve_index(index))};
}

}  // namespace slim
