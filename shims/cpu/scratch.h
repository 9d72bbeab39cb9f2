// Memory that a thread needs for the length of one kernel.
#pragma once

#include "core/storage.h"

namespace slim::cpu {

// It comes from the thread's own stack of such memory, unless that is full. The allocator would hand it what another
// core used last, and every line of that would have to cross between their caches. It is aligned to 64 bytes.
class Scratch {
 public:
  explicit Scratch(int64_t nbytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  int64_t stacked_ = 0;  // bytes
  StorageRef allocated_;
};

}  // namespace slim::cpu
