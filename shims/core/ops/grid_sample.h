// Sampling of images and volumes at the points of a grid, for any device. Also compiled for the GPU.
#pragma once

#include <cmath>

#include "core/ops/rounding.h"

namespace slim::ops {

// The values are ATen's.
enum class Outside : uint8_t { Zeros, Border, Reflection };

struct Sampling {
  bool nearest, align_corners;
  Outside outside;
  DType steps;  // in which positions are worked out

  // From -1 to 1 into elements, along a dimension of `size`.
  template <class T>
  SLIM_HOST_DEVICE T position_of(T coordinate, int64_t size) const {
    const auto length = static_cast<T>(size);
    const T shifted = rounded(coordinate + 1, steps);
    T at = rounded(align_corners ? shifted / 2 * (length - 1) : (rounded(shifted * length, steps) - 1) / 2, steps);
    if (outside == Outside::Reflection) {
      const T low = align_corners ? 0 : T(-0.5);
      const T span = align_corners ? length - 1 : length;
      const T folded = span > 0 ? std::fmod(std::abs(rounded(at - low, steps)), 2 * span) : 0;
      at = rounded(low + (folded > span ? rounded(2 * span - folded, steps) : folded), steps);
    }
    return outside == Outside::Zeros ? at : at < 0 ? T(0) : at < length - 1 ? at : length - 1;
  }
};

}  // namespace slim::ops
