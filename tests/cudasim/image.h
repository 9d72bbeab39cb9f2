#pragma once

#include <string>

namespace cudasim {

// The PTX that a device of compute capability `sm` (80 for 8.0) would run, given a cubin, a fatbin or PTX text.
// Machine code is never run: a cubin that suits the device stands for the PTX that it, or its fatbin, carries.
std::string ptx_for_device(const char* image, int sm);

}  // namespace cudasim
