// What a kernel or a product did. A multiply-add is two operations, and bytes are as asked for: there is no cache.
#pragma once

#include <cstdint>

namespace cudasim {

struct Tally {
  uint64_t tensor_operations = 0, other_operations = 0;  // the others are those on floats
  uint64_t global_bytes[2] = {}, shared_bytes[2] = {};   // read, and written
};

}  // namespace cudasim
