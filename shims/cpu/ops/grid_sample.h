// Sampling of volumes at the points of a grid.
#pragma once

#include "core/ops/grid_sample.h"
#include "core/tensor.h"

namespace slim::cpu {

// `input` is [batch, channels, depth, height, width]. `grid` is [batch, depth, height, width, axes], with x first and
// from -1 to 1. With two axes, the depth is 1.
SlimTensor sample_volume(const SlimTensor& input, const SlimTensor& grid, const ops::Sampling& sampling);

}  // namespace slim::cpu
