// FFTs in a package that does not record the layouts of their results.
#pragma once

#include <string_view>

#include "core/tensor.h"

namespace slim::runner {

// torch 2.12 changed the layouts that compiled code assumes, and only 2.13 records them. Nothing tells the releases
// before that apart, so this throws an Unsupported error for a result on which they disagree.
void require_agreed_layout(const SlimTensor& input, IntSpan dims, const SlimTensor& result);

// The shims that check so. Null for any other name.
const void* transform_replacement_for(std::string_view name);

}  // namespace slim::runner
