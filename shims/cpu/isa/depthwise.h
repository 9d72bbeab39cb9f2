// The loops of depthwise convolutions. Their contract is in cpu/kernels.h.
#pragma once

#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// kPixels neighbours share each load of a weight, for a vector of channels or for one. With kMixes, each channel of
// a group in turn is spread over the lanes of that group.
template <class T, bool kVector, int kPixels, bool kMixes>
SLIM_INLINE void depthwise_some(const DepthwiseRow& row, int64_t pixel, int64_t channel) {
  using V = std::conditional_t<kVector, Vector<T>, Sum<T>>;
  const int64_t at = channel * kSize<T>;
  const V bias = row.bias != nullptr ? load_some<T, kVector>(row.bias + at) : V{};
  V sums[kPixels];
  SLIM_UNROLL for (V& sum : sums) { sum = bias; }
  for (const DepthwiseRow::Tap* tap = row.taps; tap != row.taps + row.tap_count; ++tap) {
    const std::byte* weights = tap->weight + channel * kSize<Sum<T>>;
    const std::byte* input = tap->input + pixel * row.pixel_step + at;
    V values[kPixels];
    SLIM_UNROLL for (int i = 0; i < kPixels; ++i) { values[i] = load_some<T, kVector>(input + i * row.pixel_step); }
    if constexpr (kMixes) {
      auto lanes = lane_numbers<Sum<T>>() & static_cast<int>(-row.group);
      for (int64_t member = 0; member < row.group; ++member, lanes += 1, weights += row.channels * kSize<Sum<T>>) {
        SLIM_UNROLL for (int i = 0; i < kPixels; ++i) { sums[i] += read<V>(weights) * pick_lanes(values[i], lanes); }
      }
    } else {
      SLIM_UNROLL for (int i = 0; i < kPixels; ++i) { sums[i] += read<V>(weights) * values[i]; }
    }
  }
  SLIM_UNROLL for (int i = 0; i < kPixels; ++i) {
    store_fused<T, kVector>(row.out, (pixel + i) * row.channels * kSize<T> + at, sums[i], row.fusion);
  }
}

// A last group of pixels or channels overlaps the one before it, which is cheaper than a partial group.
template <class T, bool kVector, int kPixels, bool kMixes = false>
void depthwise_in_groups(const DepthwiseRow& shared) {
  const DepthwiseRow row = shared;  // which no store can change
  constexpr int64_t kChannels = kVector ? kLanes<T> : 1;
  const int64_t last_pixel = row.pixels - kPixels;
  const int64_t last_channel = row.channels - kChannels;
  for (int64_t pixel = 0; pixel < row.pixels; pixel += kPixels) {
    for (int64_t channel = 0; channel < row.channels; channel += kChannels) {
      depthwise_some<T, kVector, kPixels, kMixes>(row, pixel < last_pixel ? pixel : last_pixel,
                                                  channel < last_channel ? channel : last_channel);
    }
  }
}

// The weights of a vector of channels stay in registers for a run of pixels, which leaves one load for each product.
template <int kTaps>
void depthwise_floats(const DepthwiseRow& shared) {
  using V = Vector<float>;
  constexpr int64_t kRun = 16;
  const DepthwiseRow row = shared;  // which no store can change
  const Activation& activation = row.fusion.activation;
  const bool clamps = activation.kind == Activation::Clamp;
  const float low = clamps ? static_cast<float>(activation.low) : -__builtin_inff();
  const float high = clamps ? static_cast<float>(activation.high) : __builtin_inff();
  const int64_t pixel_bytes = row.channels * kSize<float>;
  const std::byte* inputs[kTaps];
  SLIM_UNROLL for (int tap = 0; tap < kTaps; ++tap) { inputs[tap] = row.taps[tap].input; }
  for (int64_t first = 0; first < row.pixels; first += kRun) {
    const int64_t count = row.pixels - first < kRun ? row.pixels - first : kRun;
    for (int64_t next = 0; next < pixel_bytes; next += kVectorBytes) {
      const int64_t at = next + kVectorBytes <= pixel_bytes ? next : pixel_bytes - kVectorBytes;
      V weights[kTaps];
      SLIM_UNROLL for (int tap = 0; tap < kTaps; ++tap) { weights[tap] = read<V>(row.taps[tap].weight + at); }
      const V bias = row.bias != nullptr ? read<V>(row.bias + at) : V{};
      std::byte* out = row.out + first * pixel_bytes + at;
      for (int64_t i = 0, from = first * row.pixel_step + at; i < count;
           ++i, from += row.pixel_step, out += pixel_bytes) {
        // The processor does not foresee these: each pixel's next channels, in the newest row and in the result.
        __builtin_prefetch(inputs[kTaps - 1] + from + 2 * kCacheLine);
        __builtin_prefetch(out + 2 * kCacheLine, 1);
        V sums[3] = {bias};  // three short chains overlap better than one long one
        SLIM_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          const V product = weights[tap] * read<V>(inputs[tap] + from);
          sums[tap % 3] = tap == 1 || tap == 2 ? product : sums[tap % 3] + product;
        }
        write(out, clamp<float>(sums[0] + (sums[1] + sums[2]), low, high));
      }
    }
  }
  if (activation.kind > Activation::Clamp) {
    activate_rows(row.out, 0, 1, row.pixels * row.channels, activation);
  }
}

template <class T>
void depthwise(const DepthwiseRow& row) {
  constexpr int kPixels = 4;
  const bool plain =
      std::is_same_v<T, float> && row.group == 1 && row.channels >= kLanes<T> && row.fusion.residual == nullptr;
  if (plain && (row.tap_count == 9 || row.tap_count == 6)) {  // a square of 3 by 3, and that at an edge
    row.tap_count == 9 ? depthwise_floats<9>(row) : depthwise_floats<6>(row);
  } else if (row.group > 1) {
    row.pixels < kPixels ? depthwise_in_groups<T, true, 1, true>(row)
                         : depthwise_in_groups<T, true, kPixels, true>(row);
  } else if (row.channels < kLanes<T>) {
    depthwise_in_groups<T, false, 1>(row);
  } else if (row.pixels < kPixels) {
    depthwise_in_groups<T, true, 1>(row);
  } else {
    depthwise_in_groups<T, true, kPixels>(row);
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
