// Weights that a model computes from others.
#pragma once

#include <string_view>

namespace slim::runner {

// The shims that take part: those that make tensors, which a call can have listed, the product by which
// export() folds a batch norm into a convolution, and those convolutions. Null for any other name.
const void* folding_replacement_for(std::string_view name);

}  // namespace slim::runner
