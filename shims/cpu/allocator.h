// The allocator of CPU tensors.
#pragma once

#include "core/device.h"

namespace slim::cpu {

// It registers itself when the library is loaded. Freed blocks are kept for reuse, up to twice the peak in
// use plus 16 MiB and at most 1 GiB; beyond that, the sizes that were asked for longest ago go first.
DeviceAllocator& allocator();

}  // namespace slim::cpu
