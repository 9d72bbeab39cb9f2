#include "cpu/ops/grid_sample.h"

#include <cmath>

#include "core/parallel.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

// The elements around a point that lie in the volume, with their weights.
template <class T>
struct Corners {
  std::array<int64_t, 8> offsets{0};
  std::array<T, 8> weights{1};
  size_t count = 1;

  void extend(T at, int64_t size, int64_t stride, bool nearest) {
    const Corners before = *this;
    const T first = nearest ? std::nearbyint(at) : std::floor(at);
    count = 0;
    for (int side = 0; side < (nearest ? 1 : 2); ++side) {
      const T index = first + static_cast<T>(side);
      for (size_t i = 0; i < before.count && index >= 0 && index <= static_cast<T>(size - 1); ++i) {
        offsets[count] = before.offsets[i] + std::min(static_cast<int64_t>(index), size - 1) * stride;
        weights[count++] = before.weights[i] * (nearest ? 1 : 1 - std::abs(at - index));
      }
    }
  }
};

}  // namespace

SlimTensor sample_volume(const SlimTensor& input, const SlimTensor& grid, const ops::Sampling& sampling) {
  const int64_t axes = grid.size(-1);
  constexpr int64_t kGrain = 1 << 12;
  const DType dtype = input.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const SlimTensor volume = to(input, dtype, kCpu);
  const SlimTensor points = contiguous_as(grid, dtype);
  const int64_t channels = input.size(1);
  const int64_t each = grid.size(1) * grid.size(2) * grid.size(3);
  const SlimTensor out = empty({input.size(0), channels, grid.size(1), grid.size(2), grid.size(3)}, dtype);
  dispatch_among<float, double>(dtype, [&]<class T>() {
    parallel_for(input.size(0) * each, kGrain / (channels + 1), [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) {
        Corners<T> corners;
        for (int64_t axis = 0; axis < axes; ++axis) {
          const int64_t size = volume.size(4 - axis);
          corners.extend(sampling.position_of(points.data<T>()[axes * point + axis], size), size,
                         volume.stride(4 - axis), sampling.nearest);
        }
        for (int64_t channel = 0; channel < channels; ++channel) {
          const T* source = volume.data<T>() + point / each * volume.stride(0) + channel * volume.stride(1);
          T sum = 0;
          for (size_t i = 0; i < corners.count; ++i) {
            sum += source[corners.offsets[i]] * corners.weights[i];
          }
          out.data<T>()[(point / each * channels + channel) * each + point % each] = sum;
        }
      }
    });
  });
  return to(out, input.dtype(), kCpu);
}

}  // namespace slim::cpu
