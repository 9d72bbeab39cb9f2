// Pooling. Neighbours in the result's memory are neighbouring threads, so the cache serves the overlap.
#include <limits>

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/pooling.h"

namespace slim::cuda {
namespace {

// Of equal maxima the first stays, and of NaNs the last.
template <class T>
__device__ bool beats(T value, int64_t at, T best, int64_t best_at) {
  return value != value ? best == best || at > best_at : value > best || (value == best && at < best_at);
}

// A warp takes its window in patches of 4 x 8.
template <class T>
__device__ void pool(const PoolParameters& p) {
  using Limits = std::numeric_limits<T>;
  const int lanes = p.by_warp ? 32 : 1;
  for_each_index(p.count * lanes, [&](int64_t thread) {
    const int64_t i = p.by_warp ? thread / 32 : thread;
    const int lane = p.by_warp ? thread % 32 : 0;
    int64_t rest = i;
    int64_t channel = p.channels_last ? split(rest, p.channels) : 0;
    const auto across = p.axes[2].window(split(rest, p.axes[2].outputs));
    const auto down = p.axes[1].window(split(rest, p.axes[1].outputs));
    const auto deep = p.axes[0].window(split(rest, p.axes[0].outputs));
    channel = p.channels_last ? channel : split(rest, p.channels);
    const int64_t plane = rest * p.image_stride + channel * p.channel_stride;
    const auto position = [&](int64_t z, int64_t y, int64_t x) {
      return (z * p.axes[1].inputs + y) * p.axes[2].inputs + x;
    };
    const bool averages = p.positions == nullptr;
    T result = averages ? 0 : (Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
    int64_t where = position(deep.begin, down.begin, across.begin);
    const auto take = [&](T value, int64_t at) {
      if (averages) {
        result += value;
      } else if (beats(value, at, result, where)) {
        result = value;
        where = at;
      }
    };
#pragma unroll 1
    for (int64_t z = deep.begin; z < deep.end; z += deep.step) {
#pragma unroll 1
      for (int64_t y = down.begin + lane / 8 * down.step; y < down.end; y += (p.by_warp ? 4 : 1) * down.step) {
        const int64_t row = plane + z * p.strides[0] + y * p.strides[1];
#pragma unroll 1
        for (int64_t x = across.begin + lane % 8 * across.step; x < across.end;
             x += (p.by_warp ? 8 : 1) * across.step) {
          take(load<T>(p.dtype, p.input, row + x * p.strides[2]), position(z, y, x));
        }
      }
    }
#pragma unroll 1
    for (int other = lanes / 2; other > 0; other /= 2) {
      take(__shfl_xor_sync(kWholeWarp, result, other), __shfl_xor_sync(kWholeWarp, where, other));
    }
    if (lane != 0) {
      return;
    }
    if (averages) {
      const auto size = [&](const auto& window) {
        return p.count_padding ? window.padded_size : window.end - window.begin;
      };
      result /= static_cast<T>(p.divisor != 0 ? p.divisor : size(deep) * size(down) * size(across));
    } else {
      p.positions[i] = where;
    }
    store(p.dtype, p.out, i, result);
  });
}

}  // namespace

SLIM_KERNEL(pool_float32, PoolParameters, pool<float>)
SLIM_KERNEL(pool_float64, PoolParameters, pool<double>)
SLIM_KERNEL(pool_int64, PoolParameters, pool<int64_t>)

}  // namespace slim::cuda
