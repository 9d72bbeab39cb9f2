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

// Each input is loaded once for all the outputs of a line of the filter that it reaches. A last run of pixels or vector
// of channels overlaps the one before it.
template <int kWidth, int kStep, int kPixels>
void depthwise_line_of(const DepthwiseLine& shared) {
  using V = Vector<float>;
  constexpr int kInputs = (kPixels - 1) * kStep + kWidth;
  const DepthwiseLine line = shared;  // which no store can change
  const DepthwiseRow& row = line.row;
  const Activation& activation = row.fusion.activation;
  const bool clamps = activation.kind == Activation::Clamp;
  const V low = splat(clamps ? static_cast<float>(activation.low) : -__builtin_inff());
  const V high = splat(clamps ? static_cast<float>(activation.high) : __builtin_inff());
  const int64_t pixel_bytes = row.channels * kSize<float>;
  for (int64_t next = 0; next < row.pixels; next += kPixels) {
    const int64_t pixel = smaller(next, row.pixels - kPixels);
    const int64_t first = pixel * kStep - line.padding;
    for (int64_t channel = 0; channel < pixel_bytes; channel += kVectorBytes) {
      const int64_t at = smaller(channel, pixel_bytes - kVectorBytes);
      V sums[kPixels];
      SLIM_UNROLL for (V& sum : sums) { sum = row.bias != nullptr ? read<V>(row.bias + at) : V{}; }
      for (const DepthwiseRow::Tap* tap = row.taps; tap != row.taps + row.tap_count; ++tap) {
        V weights[kWidth];
        SLIM_UNROLL for (int x = 0; x < kWidth; ++x) { weights[x] = read<V>(tap->weight + x * pixel_bytes + at); }
        const std::byte* input = tap->input + first * pixel_bytes + at;
        _Pragma("GCC unroll 32") for (int i = 0; i < kInputs; ++i, input += pixel_bytes) {
          asm("" : "+r"(input));  // or the compiler keeps an address for each pixel, and runs out of registers
          if ((i >= kWidth / 2 || first + i >= 0) && (i < kInputs - kWidth / 2 || first + i < line.inputs)) {
            const V value = settled(read<V>(input));
            SLIM_UNROLL for (int x = i % kStep; x < kWidth; x += kStep) {
              if (x <= i && (i - x) / kStep < kPixels) {
                sums[(i - x) / kStep] += weights[x] * value;
              }
            }
          }
        }
      }
      std::byte* out = row.out + pixel * pixel_bytes + at;
      SLIM_UNROLL for (const V& sum : sums) {
        write(out, smaller(high, larger(low, sum)));
        out += pixel_bytes;
        asm("" : "+r"(out));
      }
      if (!line.far) {
        continue;
      }
      // The processor does not foresee the next run's pixels in time. These are in the order of memory.
      const int64_t ahead = (pixel + kPixels) * pixel_bytes + channel * kPixels;
      SLIM_UNROLL for (int64_t i = 0; i < int64_t{kPixels} * kVectorBytes; i += kCacheLine) {
        __builtin_prefetch(row.out + ahead + i, 1, 2);
        SLIM_UNROLL for (int64_t j = 0; j < int64_t{kStep} * kStep; ++j) {
          prefetch_far(row.taps[larger<int64_t>(row.tap_count - 1 - j / kStep, 0)].input + (ahead + i) * kStep +
                       j % kStep * kCacheLine);
        }
      }
    }
  }
  if (activation.kind > Activation::Clamp) {
    activate_rows(row.out, 0, 1, row.pixels * row.channels, activation);
  }
}

// Takes the length of run that repeats the fewest pixels.
template <int kWidth, int kStep>
void depthwise_line_of(const DepthwiseLine& line) {
  const int64_t pixels = line.row.pixels;
  if (pixels < 7) {
    depthwise_line_of<kWidth, kStep, 4>(line);
  } else if (pixels < 8 || (pixels + 6) / 7 * 7 < (pixels + 7) / 8 * 8) {
    depthwise_line_of<kWidth, kStep, 7>(line);
  } else {
    depthwise_line_of<kWidth, kStep, 8>(line);
  }
}

inline bool depthwise_line(const DepthwiseLine& line) {
  constexpr void (*kLoops[][2])(const DepthwiseLine&) = {{depthwise_line_of<3, 1>, depthwise_line_of<3, 2>},
                                                         {depthwise_line_of<5, 1>, depthwise_line_of<5, 2>},
                                                         {depthwise_line_of<7, 1>, nullptr}};
  const bool fits = line.row.pixels >= 4 && line.row.channels >= kLanes<float> && line.row.tap_count > 0 &&
                    line.width % 2 == 1 && line.width >= 3 && line.width <= 7 && line.step <= 2;
  const auto loop = fits ? kLoops[line.width / 2 - 1][line.step - 1] : nullptr;
  if (loop != nullptr) {
    loop(line);
  }
  return loop != nullptr;
}

template <class T>
void depthwise(const DepthwiseRow& row) {
  constexpr int kPixels = 4;
  if (row.group > 1) {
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
