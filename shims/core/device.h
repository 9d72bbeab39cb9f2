// Devices, and the registry through which the core reaches their memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace slim {

class SlimTensor;

enum class DeviceType : int8_t { CPU = 0, CUDA = 1 };  // the ABI's codes
inline constexpr int kDeviceTypes = 2;
inline constexpr int kMaxDevices = 64;  // of one type

struct Device {
  DeviceType type = DeviceType::CPU;
  int8_t index = -1;  // -1 for the CPU, as in libtorch

  bool is_cpu() const { return type == DeviceType::CPU; }
  bool operator==(const Device&) const = default;
};
inline constexpr Device kCpu{};

std::string to_text(Device device);

struct MemoryStats {
  int64_t allocated_bytes = 0;  // in use
  int64_t cached_bytes = 0;     // free, and kept for reuse
  int64_t peak_bytes = 0;       // the most that was ever in use
};

// The memory of one device type. Implementations are thread-safe and are never destroyed.
class DeviceAllocator {
 public:
  // nbytes is positive. The result is aligned to at least 64 bytes. Throws when out of memory.
  virtual void* allocate(size_t nbytes, int index) = 0;
  virtual void deallocate(void* data, size_t nbytes, int index) noexcept = 0;
  virtual MemoryStats stats(int index) = 0;
  virtual void empty_cache() = 0;

 protected:
  ~DeviceAllocator() = default;
};

// What the core cannot do to a device's memory by itself.
class DeviceBackend {
 public:
  // Checks a device index; -1 means the current device.
  virtual int resolve_index(int index) = 0;
  // The tensors have equal sizes, have elements and do not overlap. One or both are on this device type.
  virtual void copy(const SlimTensor& dst, const SlimTensor& src, bool non_blocking) = 0;
  // `dst` is non-overlapping and dense, and has elements.
  virtual void zero(const SlimTensor& dst) = 0;

  // The rest is for the runner, and the defaults suit the CPU.
  // Calls body(stream) with the device current, and keeps the inputs alive until the work that it queued is done.
  virtual void run_model(int index, std::span<const SlimTensor> inputs, const std::function<void(void*)>& body);
  virtual void synchronize(int /*index*/) {}
  // A function of the device's own libraries that a model imports, or null.
  virtual const void* find_symbol(const char* /*name*/) { return nullptr; }
  // Throws if the device cannot run a compiled image of kernels, which the message calls `what`.
  virtual void require_runnable(int /*index*/, const void* /*image*/, std::string_view /*what*/) {}

 protected:
  ~DeviceBackend() = default;
};

// Existing storage keeps the allocator that it came from.
void register_allocator(DeviceType type, DeviceAllocator* allocator) noexcept;
void register_backend(DeviceType type, DeviceBackend* backend) noexcept;
// These throw for a type that has none.
DeviceAllocator& allocator_for(DeviceType type);
DeviceBackend& backend_for(DeviceType type);
// Empties the cache of every registered allocator.
void empty_caches();

Device resolve_accelerator(int32_t type, int32_t index);

// The device that the ABI's pair of codes names, checked and with its index resolved.
inline Device device_from_codes(int32_t type, int32_t index) {
  return type == static_cast<int32_t>(DeviceType::CPU) ? kCpu : resolve_accelerator(type, index);
}

}  // namespace slim
