// Compiled code may read an element of an empty tensor, so it is given the middle of memory that cannot be read. Once
// it has touched that, it goes on with zeros, and the call is then an error.
#pragma once

#include <forward_list>

#include "core/tensor.h"
#include "runner/signals.h"

namespace slim::runner {

// Lives for one call.
class Traps {
 public:
  std::byte* address_for(const SlimTensor& empty);
  bool were_touched() const {
    return std::ranges::any_of(zones_, [](const Zone& zone) { return zone.range.was_hit(); });
  }

 private:
  struct Zone {
    explicit Zone(const StorageRef& mapping) : memory(mapping), range(SIGSEGV, {mapping->data(), mapping->nbytes()}) {}
    StorageRef memory;
    FaultRange range;
  };
  std::forward_list<Zone> zones_;  // the largest first
};

}  // namespace slim::runner
