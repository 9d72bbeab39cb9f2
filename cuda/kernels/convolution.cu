// Depthwise convolution.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/convolution.h"

namespace slim::cuda {
namespace {

// The input coordinate that a tap reads, or -1 in the padding and between the steps of a transposed convolution.
__device__ int32_t source(const Window::Axis& axis, bool transposed, int32_t output, int32_t tap) {
  if (!transposed) {
    const int32_t at = output * static_cast<int32_t>(axis.stride.value) - axis.padding + tap * axis.dilation;
    return at >= 0 && at < axis.inputs ? at : -1;
  }
  const int32_t spread = output + axis.padding - tap * axis.dilation;
  uint32_t at = spread;
  return spread >= 0 && split(at, axis.stride) == 0 && at < axis.inputs ? static_cast<int32_t>(at) : -1;
}

template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes) Channels {
  T lanes[kLanes];
};

// A thread sums kLanes adjacent channels of one position. Neighbours in memory are neighbouring threads, so the cache
// serves the windows' overlap.
template <class T, int kLanes>
__device__ void depthwise(const DepthwiseParameters& p) {
  using Sum = Computed<T>;
  using Unit = Channels<T, kLanes>;
  const Window& w = p.window;
  const int depth = w.axes[0].taps.value, height = w.axes[1].taps.value, width = w.axes[2].taps.value;
  for_each_index(p.count, [&](uint32_t i) {
    uint32_t rest = i, position, channel;
    if (w.channels_last) {
      channel = split(rest, p.out_channels);
      position = split(rest, p.positions);
    } else {
      position = split(rest, p.positions);
      channel = split(rest, p.out_channels);
    }
    const int32_t out_x = split(position, w.axes[2].outputs);
    const int32_t out_y = split(position, w.axes[1].outputs);
    const Unit* weight = static_cast<const Unit*>(p.weight) + channel * p.channel_stride;
    Sum sums[kLanes] = {};
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[lane] =
          p.bias == nullptr ? 0 : cast<Sum>(static_cast<const T*>(p.bias)[(channel * kLanes + lane) * p.bias_stride]);
    }
    split(channel, p.multiplier);
    const Unit* plane = static_cast<const Unit*>(w.input) + rest * w.image_stride + channel * w.channel_stride;
#pragma unroll 1
    for (int a = 0; a < depth; ++a) {
      const int32_t z = source(w.axes[0], w.transposed, position, a);
#pragma unroll 1
      for (int b = 0; b < height; ++b, weight += width * p.tap_stride) {
        const int32_t y = source(w.axes[1], w.transposed, out_y, b);
        if (z < 0 || y < 0) {
          continue;
        }
        const Unit* row = plane + z * w.axes[0].input_stride + y * w.axes[1].input_stride;
#pragma unroll 1
        for (int c = 0; c < width; ++c) {
          if (const int32_t x = source(w.axes[2], w.transposed, out_x, c); x >= 0) {
            const Unit input = row[x * w.axes[2].input_stride], factor = weight[c * p.tap_stride];
#pragma unroll
            for (int lane = 0; lane < kLanes; ++lane) {
              sums[lane] += cast<Sum>(input.lanes[lane]) * cast<Sum>(factor.lanes[lane]);
            }
          }
        }
      }
    }
    Unit result;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      result.lanes[lane] = cast<T>(sums[lane]);
    }
    static_cast<Unit*>(p.out)[i] = result;
  });
}

}  // namespace

#define SLIM_DEPTHWISE(name, T)                                       \
  SLIM_KERNEL(depthwise_##name, DepthwiseParameters, depthwise<T, 1>) \
  SLIM_KERNEL(depthwise_vectors_##name, DepthwiseParameters, depthwise<T, kChunk / sizeof(T)>)

SLIM_DEPTHWISE(float16, Half)
SLIM_DEPTHWISE(bfloat16, BFloat16)
SLIM_DEPTHWISE(float32, float)
SLIM_KERNEL(depthwise_float64, DepthwiseParameters, depthwise<double, 1>)  // its results are never channels-last

}  // namespace slim::cuda
