// What cuda/replay.cpp offers beside the Replayer that it registers.
#pragma once

#include "core/tensor.h"

namespace slim::cuda {

// A copy that a replayed graph has made. Throws if it could not be made that way.
SlimTensor clone_by_graph(const SlimTensor& tensor);

}  // namespace slim::cuda
