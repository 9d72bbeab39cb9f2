// The loops of matrix products and convolutions. Their contracts are in cpu/kernels.h.
#pragma once

#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// One step of a tile: elements of `b` are widened as they are loaded, so weights stay small in memory.
template <class T>
struct WideningStep {
  using Element = T;
  using Lhs = Sum<T>;
  using Sums = Vector<T>;
  static constexpr int kDepth = 1;
  SLIM_INLINE static Vector<T> load_a(const std::byte* a) { return splat(read<Lhs>(a)); }
  SLIM_INLINE static Vector<T> load_b(const std::byte* b) { return load<T>(b); }
  SLIM_INLINE static Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) { return a * b + sum; }
};

#ifdef __AVX512F__
// Each lane holds two bfloat16. Assembly keeps the instruction out of the flags, which other processors share.
struct PairStep {
  using Element = BFloat16;
  using Lhs = BFloat16;
  using Sums = Vector<float>;
  static constexpr int kDepth = 2;
  SLIM_INLINE static Vector<float> load_a(const std::byte* a) { return splat(read<float>(a)); }
  SLIM_INLINE static Vector<float> load_b(const std::byte* b) { return load<float>(b); }
  SLIM_INLINE static Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};
#endif

// Keeps kRows × kVectors sums in registers. Each step loads a row of the panel and broadcasts one value per row of `a`,
// which therefore needs no packing.
template <class Step, int kRows, int kVectors>
void tile(const Tile& t, int64_t first, const std::byte* prefetch) {
  using S = Sum<typename Step::Element>;
  using V = typename Step::Sums;
  constexpr int64_t kBytes = kLanes<S> * Step::kDepth * kSize<typename Step::Element>;
  V sums[kRows][kVectors];
  const std::byte* a[kRows];
  SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = t.a[first + r];
    SLIM_UNROLL for (int v = 0; v < kVectors; ++v) { sums[r][v] = V{}; }
  }
  const int64_t c_stride = t.c_stride;
  std::byte* const c = t.c + first * c_stride;
  if (t.far_c) {
    SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
      SLIM_UNROLL for (int64_t at = 0; at < int64_t{kVectors} * kVectorBytes; at += kCacheLine) {
        __builtin_prefetch(c + r * c_stride + at, 1);
      }
    }
  }
  constexpr bool kFuses = std::is_same_v<typename Step::Element, float>;
  if (kFuses && t.residual != nullptr && t.residual != t.c) {
    for (int r = 0; r < kRows; ++r) {
      SLIM_UNROLL for (int64_t at = 0; at < int64_t{kVectors} * kVectorBytes; at += kCacheLine) {
        __builtin_prefetch(t.residual + (first + r) * c_stride + at);
      }
    }
  }
  const std::byte* b = t.b;
  const int64_t a_step = t.a_step;
  const int64_t apart = t.prefetch_apart;
  int64_t at = 0;
  const auto step = [&]() __attribute__((always_inline)) {
    V row[kVectors];
    SLIM_UNROLL for (int v = 0; v < kVectors; ++v) {
      row[v] = settled(Step::load_b(b + v * kBytes));  // or each row of `a` loads it again
    }
    SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
      const V value = Step::load_a(a[r] + at);
      SLIM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = settled(Step::multiply_add(value, row[v], sums[r][v]));
      }
    }
    at += a_step;
    asm("" : "+r"(at));  // or the compiler keeps an address for each row and step, and runs out of registers
    b += kVectors * kBytes;
  };
  // Narrow vectors of floats take two steps a round, so that the loop's own instructions count for less.
  constexpr int kSteps = kVectorBytes < kCacheLine && std::is_same_v<typename Step::Lhs, float> ? 2 : 1;
  const int64_t prefetch_round = kSteps * t.prefetch_step;
  for (int64_t segment = 0; segment < t.segments; ++segment) {
    at = t.offsets[segment];
    if (t.steps % kSteps != 0) {
      step();
    }
    for (const std::byte* end = b + (t.steps & -kSteps) * kVectors * kBytes; b != end; prefetch += prefetch_round) {
      prefetch_far(prefetch);
      prefetch_far(prefetch + apart);
      SLIM_UNROLL for (int i = 0; i < kSteps; ++i) { step(); }
    }
  }
  if (t.addend != nullptr) {
    SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
      SLIM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += read<V>(t.addend + (first + r) * t.addend_stride + v * int64_t{kVectorBytes});
      }
    }
  }
  if (kFuses && t.residual != nullptr) {
    SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
      SLIM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += read<V>(t.residual + (first + r) * c_stride + v * int64_t{kVectorBytes});
      }
    }
  }
  if constexpr (kFuses) {
    if (t.clamps) {
      SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
        SLIM_UNROLL for (int v = 0; v < kVectors; ++v) { sums[r][v] = clamp<float>(sums[r][v], t.low, t.high); }
      }
    }
  }
  SLIM_UNROLL for (int r = 0; r < kRows; ++r) {
    SLIM_UNROLL for (int v = 0; v < kVectors; ++v) { write(c + r * c_stride + v * int64_t{kVectorBytes}, sums[r][v]); }
  }
}

// Transposes a square of kSide × kSide units in registers. Rows from `count` on repeat the last.
template <class Unit, int kSide>
SLIM_INLINE void transpose_square(const std::byte* from, int64_t from_stride, int64_t count, int64_t ahead,
                                  std::byte* to, int64_t to_stride) {
  using V = typename VectorOf<Unit, kSide>::Type;
  constexpr std::make_integer_sequence<int, kSide> kAll;
  V rows[kSide];
  SLIM_UNROLL for (int i = 0; i < kSide; ++i) {
    rows[i] = read<V>(from);
    prefetch_far(from + ahead);
    from += i + 1 < count ? from_stride : 0;
  }
  SLIM_UNROLL for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    V next[kSide];
    SLIM_UNROLL for (int i = 0; i < kSide; i += 2) {
      next[i] = zip<0>(rows[i / 2], rows[(i + kSide) / 2], kAll);
      next[i + 1] = zip<kSide / 2>(rows[i / 2], rows[(i + kSide) / 2], kAll);
    }
    SLIM_UNROLL for (int i = 0; i < kSide; ++i) { rows[i] = next[i]; }
  }
  SLIM_UNROLL for (int i = 0; i < kSide; ++i) { write(to + i * to_stride, rows[i]); }
}

template <int kBytes>
using Bits = std::conditional_t<(kBytes <= 2), std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;

template <class Step>
void pack(const std::byte* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
          std::byte* packed) {
  using T = typename Step::Element;
  constexpr int64_t kUnit = kSize<T> * Step::kDepth;
  constexpr int64_t kSide = kLanes<T>;
  const int64_t steps = depth / Step::kDepth;
  const int64_t row_bytes = (columns + kSide - 1) / kSide * kSide * kUnit;
  if (depth_stride == kSize<T> && steps >= kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      // Prefetches the next columns, or after the last, what follows the first: the next slice of the same panel.
      const int64_t ahead = j + kSide < columns ? kSide * column_stride : steps * kUnit - j * column_stride;
      for (int64_t next = 0; next < steps; next += kSide) {
        const int64_t k = next + kSide <= steps ? next : steps - kSide;  // the last square overlaps the one before
        transpose_square<Bits<kUnit>, kSide>(b + j * column_stride + k * kUnit, column_stride, columns - j, ahead,
                                             packed + k * row_bytes + j * kUnit, row_bytes);
      }
    }
    return;
  }
  const int64_t by_vectors = column_stride == kSize<T> ? columns / kSide * kSide : 0;
  for (int64_t k = 0; k < steps; ++k, b += Step::kDepth * depth_stride, packed += row_bytes) {
    __builtin_memset(packed + row_bytes - kSide * kUnit, 0, kSide * kUnit);
    for (int64_t j = 0; j < by_vectors; j += kSide) {
      const std::byte* from = b + j * kSize<T>;
      __builtin_prefetch(from + 8 * depth_stride);
      if constexpr (Step::kDepth == 1) {
        __builtin_memcpy(packed + j * kUnit, from, kSide * kUnit);
      } else {
        using Units = typename VectorOf<Bits<kUnit>, kSide>::Type;
        Units units{};
        SLIM_UNROLL for (int i = 0; i < Step::kDepth; ++i) {
          const auto row = read<typename VectorOf<Bits<kSize<T>>, kSide>::Type>(from + i * depth_stride);
          units |= __builtin_convertvector(row, Units) << (8 * kSize<T> * i);
        }
        write(packed + j * kUnit, units);
      }
    }
    for (int64_t j = by_vectors; j < columns; ++j) {
      for (int i = 0; i < Step::kDepth; ++i) {
        __builtin_memcpy(packed + j * kUnit + i * kSize<T>, b + i * depth_stride + j * column_stride, kSize<T>);
      }
    }
  }
}

// Tiles wider than a panel are never called, and are not compiled.
template <class Step, int kRows, int kVectors>
constexpr auto kTile = tile<Step, kRows, (kVectors < kPanelVectors ? kVectors : kPanelVectors)>;

// The part of a table that gemm() needs for its sums.
template <class Step, int... kRow>
consteval Kernels tile_kernels(std::integer_sequence<int, kRow...> /*rows*/) {
  using T = typename Step::Element;
  return {
      .lhs_dtype = kDTypeOf<typename Step::Lhs>,
      .sum_dtype = std::is_integral_v<T> ? DType::Int32 : kDTypeOf<Sum<T>>,
      .item_size = kSize<T>,
      .sum_size = kSize<Sum<T>>,
      .lanes = kLanes<T>,
      .panel = kPanelVectors * kLanes<T>,
      .step_depth = Step::kDepth,
      .tile = {{kTile<Step, kRow + 1, 1>...},
               {kTile<Step, kRow + 1, 2>...},
               {kTile<Step, kRow + 1, 3>...},
               {kTile<Step, kRow + 1, 4>...}},
      .pack = pack<Step>,
  };
}

template <class T>
void widen(const std::byte* elements, int64_t count, double factor, std::byte* sums) {
  using S = Sum<T>;
  const auto scale = static_cast<S>(factor);
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>) {
    write(sums + j * kSize<S>, scale * load<T>(elements + j * kSize<T>));
  }
  for (; j < count; ++j) {
    write(sums + j * kSize<S>, scale * load_one<T>(elements + j * kSize<T>));
  }
}

// The dot products of `a` with kCount columns that lie `apart` columns from each other.
template <class T, int kCount>
SLIM_INLINE void dot_some(const std::byte* a, const std::byte* b, int64_t stride, int64_t apart, int64_t depth,
                          std::byte* sums) {
  using S = Sum<T>;
  constexpr int64_t kAhead = 16 * kCacheLine;
  Vector<T> partial[kCount] = {};
  int64_t k = 0;
  for (; k + kLanes<T> <= depth; k += kLanes<T>) {
    const Vector<T> values = load<S>(a + k * kSize<S>);
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
      const std::byte* from = b + i * apart * stride + k * kSize<T>;
      prefetch_far(from + kAhead);
      partial[i] += values * load<T>(from);
    }
  }
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    S sum = add_lanes<S, kLanes<T>>(partial[i]);
    for (int64_t rest = k; rest < depth; ++rest) {
      sum = settled(sum + read<S>(a + rest * kSize<S>) * load_one<T>(b + i * apart * stride + rest * kSize<T>));
    }
    write(sums + i * apart * kSize<S>, sum);
  }
}

// Reads `b` as a few long streams: one is too few to keep a core's memory requests in flight.
template <class T>
void dot_columns(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns,
                 std::byte* sums) {
  constexpr int kStreams = 4;
  const int64_t apart = columns / kStreams;
  for (int64_t j = 0; j < apart; ++j) {
    dot_some<T, kStreams>(a, b + j * stride, stride, apart, depth, sums + j * kSize<Sum<T>>);
  }
  for (int64_t j = apart * kStreams; j < columns; ++j) {
    dot_some<T, 1>(a, b + j * stride, stride, 0, depth, sums + j * kSize<Sum<T>>);
  }
}

template <class T, int kCount>
SLIM_INLINE void add_some(const std::byte* a, const std::byte* b, int64_t stride, int64_t columns, std::byte* sums) {
  using S = Sum<T>;
  S factors[kCount];
  __builtin_memcpy(factors, a, sizeof(factors));
  int64_t j = 0;
  for (; j + kLanes<T> <= columns; j += kLanes<T>) {
    Vector<T> sum{};
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { sum += factors[i] * load<T>(b + i * stride + j * kSize<T>); }
    write(sums + j * kSize<S>, sum + load<S>(sums + j * kSize<S>));
  }
  for (; j < columns; ++j) {
    S sum = 0;
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) { sum += factors[i] * load_one<T>(b + i * stride + j * kSize<T>); }
    write(sums + j * kSize<S>, sum + read<S>(sums + j * kSize<S>));
  }
}

inline constexpr int kRowsAtOnce = 8;

template <class T>
void add_rows(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns, std::byte* sums) {
  constexpr int kStreams = kRowsAtOnce;
  __builtin_memset(sums, 0, columns * kSize<Sum<T>>);
  int64_t k = 0;
  for (; k + kStreams <= depth; k += kStreams) {
    add_some<T, kStreams>(a + k * kSize<Sum<T>>, b + k * stride, stride, columns, sums);
  }
  for (; k < depth; ++k) {
    add_some<T, 1>(a + k * kSize<Sum<T>>, b + k * stride, stride, columns, sums);
  }
}

inline constexpr int64_t kPanelAhead = 48 * kCacheLine;

// Each lane of dot_some() is a vector here, and a run of the panel that fits the level 1 cache serves each in turn.
template <class T>
void dot_panel(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t /*columns*/,
               std::byte* sums) {
  using S = Sum<T>;
  constexpr int64_t kCount = kLanes<T>;
  const int64_t vectors = stride / (kCount * kSize<T>);
  const int64_t whole = depth / kCount * kCount;
  const auto product = [&](int64_t k, int64_t v, Vector<T> sum) __attribute__((always_inline)) {
    return read<S>(a + k * kSize<S>) * load<T>(b + k * stride + v * kCount * kSize<T>) + sum;
  };
  Vector<T> partial[kPanelVectors][kCount] = {};
  for (int64_t first = 0; first < whole; first += 4 * kCount) {
    for (int64_t v = 0; v < vectors; ++v) {
      Vector<T> lanes[kCount];
      SLIM_UNROLL for (int i = 0; i < kCount; ++i) { lanes[i] = partial[v][i]; }
      const std::byte* ahead = b + first * stride + kPanelAhead + v * 4 * kCount * kCount * kSize<T>;
      for (int64_t k = first; k < whole && k < first + 4 * kCount; k += kCount, ahead += kCount * kCount * kSize<T>) {
        SLIM_UNROLL for (int64_t at = 0; at < kCount * kCount * kSize<T>; at += kCacheLine) {
          __builtin_prefetch(ahead + at);
        }
        SLIM_UNROLL for (int i = 0; i < kCount; ++i) { lanes[i] = product(k + i, v, lanes[i]); }
      }
      SLIM_UNROLL for (int i = 0; i < kCount; ++i) { partial[v][i] = lanes[i]; }
    }
  }
  for (int64_t v = 0; v < vectors; ++v) {
    for (int half = kCount / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) {
        partial[v][i] += partial[v][i + half];
      }
    }
    for (int64_t k = whole; k < depth; ++k) {
      partial[v][0] = product(k, v, partial[v][0]);
    }
    write(sums + v * kVectorBytes, partial[v][0]);
  }
}

template <class T>
void add_panel(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t /*columns*/,
               std::byte* sums) {
  const int64_t width = stride / kSize<T>;
  __builtin_memset(sums, 0, width * kSize<Sum<T>>);
  int64_t k = 0;
  for (; k + kRowsAtOnce <= depth; k += kRowsAtOnce) {
    for (int64_t at = k * stride; at < (k + kRowsAtOnce) * stride; at += kCacheLine) {
      __builtin_prefetch(b + at + kPanelAhead);
    }
    add_some<T, kRowsAtOnce>(a + k * kSize<Sum<T>>, b + k * stride, stride, width, sums);
  }
  for (; k < depth; ++k) {
    add_some<T, 1>(a + k * kSize<Sum<T>>, b + k * stride, stride, width, sums);
  }
}

template <class T>
void add_row(const std::byte* elements, int64_t count, double factor, std::byte* sums) {
  const auto scale = static_cast<Sum<T>>(factor);
  add_some<T, 1>(reinterpret_cast<const std::byte*>(&scale), elements, 0, count, sums);
}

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
