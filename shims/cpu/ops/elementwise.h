// The CPU's elementwise engine.
#pragma once

#include "core/ops/elementwise.h"

namespace slim::cpu {

SlimTensor elementwise(const ops::Elementwise& op);

}  // namespace slim::cpu
