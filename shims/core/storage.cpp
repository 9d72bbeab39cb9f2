#include "core/storage.h"

#include "core/blocked.h"
#include "core/packed.h"

namespace slim {

Storage::Storage(void* data, size_t nbytes, Device device)
    : device_(device), data_(static_cast<std::byte*>(data)), nbytes_(nbytes) {}

Storage::~Storage() {
  if (allocator_ != nullptr && data_ != nullptr) {
    allocator_->deallocate(data_, nbytes_, device_.index);
  }
  if (release_ != nullptr) {
    release_(context_);
  }
}

[[gnu::flatten]] void Storage::destroy() noexcept { delete this; }

StorageRef Storage::allocate(size_t nbytes, Device device) {
  return allocate(nbytes, device, allocator_for(device.type));
}

StorageRef Storage::allocate(size_t nbytes, Device device, DeviceAllocator& allocator) {
  StorageRef storage = wrap(nullptr, nbytes, device);
  storage->allocator_ = &allocator;
  if (nbytes != 0) {
    storage->data_ = static_cast<std::byte*>(allocator.allocate(nbytes, device.index));
  }
  return storage;
}

StorageRef Storage::wrap(void* data, size_t nbytes, Device device) {
  return StorageRef(new Storage(data, nbytes, device));
}

StorageRef share(const StorageRef& whole, std::byte* data, size_t nbytes) {
  StorageRef part = Storage::wrap(data, nbytes, whole->device());
  part->set_release([](void* kept) { delete static_cast<StorageRef*>(kept); }, new StorageRef(whole));
  return part;
}

void Storage::trade_memory(Storage& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(allocator_, other.allocator_);
  std::swap(release_, other.release_);
  std::swap(context_, other.context_);
}

void Storage::set_blocked_layout(std::unique_ptr<BlockedLayout> layout) { blocked_layout_ = std::move(layout); }

void Storage::set_packed_copies(std::unique_ptr<PackedCopies> copies) { packed_copies_ = std::move(copies); }

}  // namespace slim
