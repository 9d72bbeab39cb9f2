// Copies to, from and between GPUs.
#pragma once

#include "core/tensor.h"

namespace slim::cuda {

// As DeviceBackend::copy. Only dense bytes cross between devices; a GPU does any reordering or conversion.
// With `non_blocking`, a copy to or from the host may return before it is done; one between GPUs always does.
void transfer(const SlimTensor& dst, const SlimTensor& src, bool non_blocking);

}  // namespace slim::cuda
