#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace cudasim {

inline constexpr int kDevices = 2;
inline constexpr int kHost = -1;      // the "device" of pinned memory, which every device can reach
inline constexpr int kPoison = 0xff;  // NaN in every float format, and -1 as an index

struct Allocation {
  uint64_t address = 0;
  size_t size = 0;
  std::byte* bytes = nullptr;  // where the contents really are
  int device = kHost;
  bool is_variable = false;  // belongs to a module, not to the caller

  bool holds(uint64_t start, size_t count) const { return start - address < size && count <= size - (start - address); }
};

// Device addresses lie in a mapping that the host can neither read nor write. They are never reused and have gaps
// between them, so a stale or stray pointer belongs to no allocation.
class Memory {
 public:
  Memory();
  const Allocation& allocate(size_t size, int device, bool is_variable = false);
  void release(uint64_t address);

  const Allocation* find(uint64_t address) const;
  bool is_device_address(uint64_t address) const { return address - base_ < kAddressSpace; }
  // The allocation behind an access by `device`. Throws `code`, with the reason, if the access is illegal.
  const Allocation& reach(uint64_t address, size_t size, int device, int code) const;
  std::byte* bytes(uint64_t address, size_t size, int device, int code) const;

  size_t used(int device) const;
  size_t count(int device) const;

  static constexpr size_t kDefaultLimit = size_t{16} << 30;
  size_t limit[kDevices] = {kDefaultLimit, kDefaultLimit};

 private:
  static constexpr uint64_t kAddressSpace = uint64_t{1} << 40;
  std::map<uint64_t, Allocation> live_;
  uint64_t base_;
  uint64_t next_;
};

}  // namespace cudasim
