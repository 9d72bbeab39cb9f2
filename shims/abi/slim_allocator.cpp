// slim_register_allocator: a C caller's functions as a DeviceAllocator.
#include <algorithm>
#include <atomic>
#include <list>

#include "abi/boundary.h"
#include "core/mutex.h"
#include "slimtensor/allocator.h"

using namespace slim;
using namespace slim::abi;

namespace {

constexpr uintptr_t kAlignment = 64;

class UserAllocator final : public DeviceAllocator {
 public:
  UserAllocator(const SlimAllocator& user, DeviceType type, DeviceAllocator& built_in)
      : user_(user), type_(type), built_in_(built_in) {}

  void* allocate(size_t nbytes, int index) override {
    void* data = user_.allocate(user_.context, nbytes, index);
    if (data == nullptr) {
      empty_cache();
      data = user_.allocate(user_.context, nbytes, index);
    }
    if (data == nullptr) {
      fail(ErrorKind::OutOfMemory, "the registered allocator cannot give ", nbytes, " bytes on ",
           Device{type_, static_cast<int8_t>(index)});
    }
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
      user_.deallocate(user_.context, data, nbytes, index);
      fail(ErrorKind::Device, "the registered allocator gave memory that is not aligned to ", kAlignment, " bytes");
    }
    Usage& used = usage(index);
    const int64_t now = used.bytes += static_cast<int64_t>(nbytes);
    for (int64_t peak = used.peak; peak < now && !used.peak.compare_exchange_weak(peak, now);) {
    }
    return data;
  }

  void deallocate(void* data, size_t nbytes, int index) noexcept override {
    usage(index).bytes -= static_cast<int64_t>(nbytes);
    user_.deallocate(user_.context, data, nbytes, index);
  }

  MemoryStats stats(int index) override { return {usage(index).bytes, 0, usage(index).peak}; }

  void empty_cache() override {
    built_in_.empty_cache();
    if (user_.empty_cache != nullptr) {
      user_.empty_cache(user_.context);
    }
  }

 private:
  struct Usage {
    std::atomic<int64_t> bytes, peak;
  };
  Usage& usage(int index) { return usage_[std::max(index, 0)]; }

  SlimAllocator user_;
  DeviceType type_;
  DeviceAllocator& built_in_;
  std::array<Usage, kMaxDevices> usage_{};
};

struct Registered {
  Mutex mutex;
  std::array<DeviceAllocator*, kDeviceTypes> built_in{};
  std::list<UserAllocator> all;  // storage points at its allocator, so none is ever destroyed
};

void register_user_allocator(DeviceType type, const SlimAllocator* user) {
  static auto& registered = *new Registered;
  const std::scoped_lock lock(registered.mutex);
  DeviceAllocator*& built_in = registered.built_in[static_cast<size_t>(type)];
  if (built_in == nullptr) {
    built_in = &allocator_for(type);
  }
  register_allocator(type, user == nullptr ? built_in : &registered.all.emplace_back(*user, type, *built_in));
}

}  // namespace

AOTITorchError slim_register_allocator(int32_t device_type, const SlimAllocator* allocator) {
  return guarded([&] {
    if (allocator != nullptr) {
      require(allocator->struct_size >= sizeof(SlimAllocator), "struct_size must be sizeof(SlimAllocator), got ",
              allocator->struct_size);
      require(allocator->allocate != nullptr && allocator->deallocate != nullptr,
              "an allocator needs both allocate and deallocate");
    }
    register_user_allocator(device_from_codes(device_type, -1).type, allocator);
  });
}
