// The bins of histc, for any device. Also compiled for the GPU.
#pragma once

#include "core/ops/rounding.h"

namespace slim::ops {

struct Bins {
  double low, high;
  int64_t count;
  DType steps;  // the input's, in which a bin is worked out

  // -1 for a value that is outside them. The last bin has its upper edge too.
  SLIM_HOST_DEVICE int64_t of(double value) const {
    if (value >= low && value <= high) {
      const double parts = rounded(static_cast<double>(count), steps);
      const double at =
          rounded(rounded(rounded(value - low, steps) * parts, steps) / rounded(high - low, steps), steps);
      return at < static_cast<double>(count) ? static_cast<int64_t>(at) : count - 1;
    }
    return -1;
  }
};

}  // namespace slim::ops
