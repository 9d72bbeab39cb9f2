// Which inputs each output of a pooling or a resizing reads along one dimension. Also compiled for the GPU.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/element_types.h"

namespace slim::ops {

struct PoolingAxis {
  // The inputs begin, begin + step, ... below end.
  struct Window {
    int64_t begin, end, step;
    int64_t padded_size;  // with the padding that it covers
  };
  int64_t inputs = 1, outputs = 1;
  int64_t kernel = 0;  // 0 if the windows adapt to the sizes
  int64_t stride = 1, padding = 0, dilation = 1;

  SLIM_HOST_DEVICE Window window(int64_t output) const {
    if (kernel == 0) {
      const int64_t begin = output * inputs / outputs;
      const int64_t end = ((output + 1) * inputs + outputs - 1) / outputs;
      return {begin, end, 1, end - begin};
    }
    const int64_t start = output * stride - padding;
    const int64_t stop = start + (kernel - 1) * dilation + 1;
    const int64_t begin = start < 0 ? start + (dilation - 1 - start) / dilation * dilation : start;
    return {begin, std::min(stop, inputs), dilation, std::min(stop, inputs + padding) - start};
  }
};

// Each one's value is its radius.
enum class Filter : uint8_t { Linear = 1, Cubic = 2, Lanczos = 3 };

// A filter that is centred on each output, and stretched where the image shrinks. Weights are still to be normalised.
template <class Real>
struct FilterWindow {
  Real centre, stretch;
  int64_t begin, end;

  SLIM_HOST_DEVICE FilterWindow(Filter filter, Real scale, int64_t inputs, int64_t output)
      : centre(scale * (static_cast<Real>(output) + kHalf)), stretch(std::max(scale, Real{1})) {
    const Real reach = static_cast<Real>(filter) * stretch;
    const auto bounded = [&](Real at) {
      return static_cast<int64_t>(std::min(std::max(at + kHalf, Real{0}), static_cast<Real>(inputs)));
    };
    begin = bounded(centre - reach);
    end = std::min(bounded(centre + reach), inputs);
  }

  SLIM_HOST_DEVICE Real weight(Filter filter, int64_t input) const {
    const Real x = std::abs((static_cast<Real>(input) - centre + kHalf) / stretch);
    if (x >= static_cast<Real>(filter)) {
      return 0;
    }
    if (filter == Filter::Linear) {
      return 1 - x;
    }
    if (filter == Filter::Cubic) {  // Keys's, with a = -1/2
      return x < 1 ? (3 * x - 5) * x * x * kHalf + 1 : (2 - x) * (2 - x) * (1 - x) * kHalf;
    }
    const Real turn = x * static_cast<Real>(3.14159265358979323846);
    return x < static_cast<Real>(1e-8) ? 1 : 3 * std::sin(turn) * std::sin(turn / 3) / (turn * turn);
  }

 private:
  static constexpr Real kHalf = 0.5;
};

}  // namespace slim::ops
