// A block of memory on one device, shared by the tensors that view it.
#pragma once

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "core/device.h"
#include "core/thread_cache.h"

namespace slim {

struct BlockedLayout;
class PackedCopies;
class Storage;

// A counted reference. Distinct references to one storage may be used from different threads.
class StorageRef {
 public:
  StorageRef() = default;
  StorageRef(const StorageRef& other) noexcept;
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef();

  Storage* get() const { return storage_; }
  Storage* operator->() const { return storage_; }
  Storage& operator*() const { return *storage_; }
  explicit operator bool() const { return storage_ != nullptr; }

 private:
  friend class Storage;
  explicit StorageRef(Storage* adopted) : storage_(adopted) {}
  Storage* storage_ = nullptr;
};

class Storage final {
 public:
  // Runs once, on whichever thread drops the last reference.
  using Release = void (*)(void* context);

  // Owning storage, from the device's registered allocator or from the one given.
  static StorageRef allocate(size_t nbytes, Device device);
  static StorageRef allocate(size_t nbytes, Device device, DeviceAllocator& allocator);
  // Non-owning storage over someone else's memory.
  static StorageRef wrap(void* data, size_t nbytes, Device device);

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return data_; }
  size_t nbytes() const { return nbytes_; }
  Device device() const { return device_; }
  bool owns_data() const { return allocator_ != nullptr; }
  DeviceAllocator* allocator() const { return allocator_; }
  int32_t use_count() const { return references_.load(std::memory_order_acquire); }
  bool read_only() const { return read_only_; }
  // Present only for a weight that is shown never to be written; see core/packed.h.
  PackedCopies* packed_copies() const { return packed_copies_.get(); }
  // Present only for a frozen weight; see core/blocked.h.
  const BlockedLayout* blocked_layout() const { return blocked_layout_.get(); }

  // The setters are for the storage's maker, before it is shared.
  void set_read_only() { read_only_ = true; }
  void set_release(Release release, void* context) {
    release_ = release;
    context_ = context;
  }
  // Exchanges memory with another of the same size and device. No other thread may be using either.
  void trade_memory(Storage& other) noexcept;
  void set_packed_copies(std::unique_ptr<PackedCopies> copies);
  void set_blocked_layout(std::unique_ptr<BlockedLayout> layout);

 private:
  friend class StorageRef;
  Storage(void* data, size_t nbytes, Device device);
  ~Storage();
  void destroy() noexcept;
  // Returns the count before. A process that never started a thread needs no locked instruction.
  [[gnu::always_inline]] int32_t count(int32_t change) noexcept {
#if __has_include(<sys/single_threaded.h>)
    if (__libc_single_threaded != 0) [[unlikely]] {
      const int32_t before = references_.load(std::memory_order_relaxed);
      references_.store(before + change, std::memory_order_relaxed);
      return before;
    }
#endif
    return references_.fetch_add(change, std::memory_order_acq_rel);
  }
  static void* operator new(size_t nbytes) { return ThreadCache::current().storages.take(nbytes); }
  static void operator delete(void* object) noexcept { ThreadCache::current().storages.give(object); }

  std::atomic<int32_t> references_{1};
  Device device_;
  bool read_only_ = false;
  std::byte* data_;
  size_t nbytes_;
  DeviceAllocator* allocator_ = nullptr;
  Release release_ = nullptr;
  void* context_ = nullptr;
  std::unique_ptr<PackedCopies> packed_copies_;
  std::unique_ptr<BlockedLayout> blocked_layout_;
};

// Non-owning storage over a part of `whole`, which it keeps alive.
StorageRef share(const StorageRef& whole, std::byte* data, size_t nbytes);

inline StorageRef::StorageRef(const StorageRef& other) noexcept : storage_(other.storage_) {
  if (storage_ != nullptr) {
    storage_->count(1);
  }
}

inline StorageRef::~StorageRef() {
  // The only holder of a reference cannot race with anyone, so it skips the locked instruction.
  if (storage_ != nullptr && (storage_->references_.load(std::memory_order_acquire) == 1 || storage_->count(-1) == 1)) {
    storage_->destroy();
  }
}

}  // namespace slim
