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

// A thread sums kLanes adjacent channels of kDepthwiseRows positions below each other, which share each weight and the
// work of finding it. Neighbours in memory are neighbouring threads, so the cache serves the windows' overlap.
template <class T, int kLanes>
__device__ void depthwise(const DepthwiseParameters& p) {
  using Sum = Computed<T>;
  using Unit = Channels<T, kLanes>;
  const Window& w = p.window;
  const int depth = w.axes[0].taps.value, height = w.axes[1].taps.value, width = w.axes[2].taps.value;
  for_each_index(p.count, [&](uint32_t image) {
    uint32_t channel = w.channels_last ? split(image, p.out_channels) : 0;
    const int32_t out_x = split(image, w.axes[2].outputs);
    const int32_t out_y = split(image, p.row_groups) * kDepthwiseRows;
    const int32_t out_z = split(image, w.axes[0].outputs);
    channel = w.channels_last ? channel : split(image, p.out_channels);
    const int32_t rows = w.axes[1].outputs.value - out_y;
    const uint32_t position = (out_z * w.axes[1].outputs.value + out_y) * w.axes[2].outputs.value + out_x;
    const uint32_t first = w.channels_last ? (image * p.positions + position) * p.out_channels.value + channel
                                           : (image * p.out_channels.value + channel) * p.positions + position;
    const Unit* weight = static_cast<const Unit*>(p.weight) + channel * p.channel_stride;
    Sum sums[kDepthwiseRows][kLanes];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Sum bias =
          p.bias == nullptr ? 0 : cast<Sum>(static_cast<const T*>(p.bias)[(channel * kLanes + lane) * p.bias_stride]);
#pragma unroll
      for (int r = 0; r < kDepthwiseRows; ++r) {
        sums[r][lane] = bias;
      }
    }
    split(channel, p.multiplier);
    const Unit* plane = static_cast<const Unit*>(w.input) + image * w.image_stride + channel * w.channel_stride;
#pragma unroll 1
    for (int a = 0; a < depth; ++a) {
      const int32_t z = source(w.axes[0], w.transposed, out_z, a);
#pragma unroll 1
      for (int b = 0; b < height; ++b) {
        const Unit* lines[kDepthwiseRows];
        bool inside[kDepthwiseRows];
#pragma unroll
        for (int r = 0; r < kDepthwiseRows; ++r) {
          const int32_t y = r < rows ? source(w.axes[1], w.transposed, out_y + r, b) : -1;
          inside[r] = z >= 0 && y >= 0;
          lines[r] = plane + z * w.axes[0].input_stride + y * w.axes[1].input_stride;
        }
#pragma unroll 1
        for (int c = 0; c < width; ++c, weight += p.tap_stride) {
          if (const int32_t x = source(w.axes[2], w.transposed, out_x, c); x >= 0) {
            const Unit factor = *weight;
            Unit inputs[kDepthwiseRows];  // all are asked for before any is waited for
#pragma unroll
            for (int r = 0; r < kDepthwiseRows; ++r) {
              inputs[r] = inside[r] ? lines[r][x * w.axes[2].input_stride] : Unit{};
            }
#pragma unroll
            for (int i = 0; i < kDepthwiseRows * kLanes; ++i) {
              const int r = i / kLanes, lane = i % kLanes;
              if (inside[r]) {
                sums[r][lane] += cast<Sum>(inputs[r].lanes[lane]) * cast<Sum>(factor.lanes[lane]);
              }
            }
          }
        }
      }
    }
    const uint32_t line_units = w.axes[2].outputs.value * (w.channels_last ? p.out_channels.value : 1);
#pragma unroll
    for (int r = 0; r < kDepthwiseRows; ++r) {
      Unit result;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        result.lanes[lane] = cast<T>(sums[r][lane]);
      }
      if (r < rows) {
        static_cast<Unit*>(p.out)[first + r * line_units] = result;
      }
    }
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
