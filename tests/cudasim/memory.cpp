#include "memory.h"

#include <sys/mman.h>

#include <cstring>

#include "fault.h"

namespace cudasim {
namespace {

constexpr uint64_t kAlignment = 256;
constexpr uint64_t kGap = 1 << 16;

std::byte* map(size_t size, int protection) {
  void* start = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "the host has no memory left", CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(start);
}

}  // namespace

Memory::Memory() : base_(reinterpret_cast<uint64_t>(map(kAddressSpace, PROT_NONE))), next_(base_ + kGap) {}

const Allocation& Memory::allocate(size_t size, int device, bool is_variable) {
  const size_t most = device == kHost || is_variable ? kDefaultLimit : limit[device];
  if (size > most || used(device) > most - size || next_ + size - base_ > kAddressSpace) {
    throw Fault{CUDA_ERROR_OUT_OF_MEMORY, ""};
  }
  std::byte* bytes = map(size, PROT_READ | PROT_WRITE);
  std::memset(bytes, kPoison, size);
  auto address = reinterpret_cast<uint64_t>(bytes);
  if (device != kHost) {
    address = next_ | kAlignment;  // aligned as promised and no better
    next_ = (address + size + kGap) & -(2 * kAlignment);
  }
  return live_[address] = {address, size, bytes, device, is_variable};
}

void Memory::release(uint64_t address) {
  const Allocation allocation = live_.extract(address).mapped();
  munmap(allocation.bytes, allocation.size);
}

const Allocation* Memory::find(uint64_t address) const {
  auto after = live_.upper_bound(address);
  return after != live_.begin() && (--after)->second.holds(address, 1) ? &after->second : nullptr;
}

const Allocation& Memory::reach(uint64_t address, size_t size, int device, int code) const {
  const Allocation* found = find(address);
  if (found == nullptr) {
    fail(code, "%zu bytes at %#lx are %s", size, address,
         is_device_address(address) ? "out of bounds or freed" : "not device or pinned memory");
  }
  if (!found->holds(address, size)) {
    fail(code, "%zu bytes at offset %lu are out of bounds of an allocation of %zu", size, address - found->address,
         found->size);
  }
  if (found->device != kHost && found->device != device) {
    fail(code, "device %d cannot reach %#lx, which is on device %d", device, address, found->device);
  }
  return *found;
}

std::byte* Memory::bytes(uint64_t address, size_t size, int device, int code) const {
  const Allocation& allocation = reach(address, size, device, code);
  return allocation.bytes + (address - allocation.address);
}

size_t Memory::used(int device) const {
  size_t total = 0;
  for (const auto& [address, allocation] : live_) {
    total += allocation.device == device && !allocation.is_variable ? allocation.size : 0;
  }
  return total;
}

size_t Memory::count(int device) const {
  size_t total = 0;
  for (const auto& [address, allocation] : live_) {
    total += allocation.device == device && !allocation.is_variable;
  }
  return total;
}

}  // namespace cudasim
