// Products of bytes, with one scale for a column of the weight and one for a row, so that the whole depth is summed as
// integers. A linear layer's rows are rotated first. A convolution's share their scale, and have a zero point.
//
// Without VNNI, two neighbouring products must fit an int16. Rotated rows are then the signed side, scaled so that no
// two neighbours sum to more than 128. Pixels stay unsigned, and no two sum to more than 258. Either costs much less
// than giving up a bit.
#include "cpu/isa/dot.h"
#include "cpu/isa/tile.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {
namespace {

using Floats = Vector<float>;

constexpr float kRounder = 0x1.8p23;  // adding it rounds to an integer, and leaves that in the low bits

// With kFlipped, the weights are made the unsigned side, and a row's offset takes off what that adds. Otherwise the
// offset is the zero point.
template <class Dot, bool kFlipped>
struct ByteStep : CompactStep {
  using Element = int8_t;
  using Lhs = int8_t;
  using Sums = Words;
  static constexpr int kDepth = 4;
  SLIM_INLINE static Words load_a(const std::byte* a) { return splat_word(a); }
  SLIM_INLINE static Words load_b(const std::byte* b, int /*part*/) {
    return kFlipped ? read<Words>(b) ^ 0x80808080 : read<Words>(b);
  }
  SLIM_INLINE static Words multiply_add(Words a, Words b, Words sum) {
    return kFlipped ? Dot::add(sum, b, a) : Dot::add(sum, a, b);
  }
  template <int kRows, int kVectors>
  SLIM_INLINE static void start(const Tile& t, int64_t first, Words (&sums)[kRows][kVectors]) {
    if constexpr (kFlipped) {
      SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = Words{} + static_cast<uint32_t>(t.scales[first + r].offset); }
    } else {
      const RowScale* scales = t.scales + first;
      Words columns[kVectors];
      SLIM_EACH_VECTOR { columns[v] = -read<Words>(t.head + kBlockGroupBytes + in_panels(v, t.panel_bytes)); }
      if (share<kRows>(scales, [](RowScale row) { return static_cast<uint32_t>(row.offset); })) {
        SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = columns[v] * static_cast<uint32_t>(scales[0].offset); }
      } else {
        SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = columns[v] * static_cast<uint32_t>(scales[r].offset); }
      }
    }
  }
};

// The rotation's signs, times kRotationShrink.
struct Signs {
  alignas(kCacheLine) float factors[kRotated];
};
constexpr Signs kSigns = [] {
  Signs signs{};
  for (int64_t k = 0; k < kRotated; ++k) {
    signs.factors[k] = ((kRotationSigns >> k & 1) != 0 ? -1.F : 1.F) * kRotationShrink;
  }
  return signs;
}();

// Across vectors, multiplies by the Hadamard matrix whose order is the largest power of two that divides kCount.
template <int kCount>
SLIM_INLINE void butterflies(Floats (&x)[kCount]) {
  SLIM_UNROLL for (int apart = 1; apart < (kCount & -kCount); apart *= 2) {
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
      if ((i & apart) == 0) {
        const Floats first = x[i];
        x[i] = first + x[i + apart];
        x[i + apart] = first - x[i + apart];
      }
    }
  }
}

// A vector's part of rotated values. Strides are in bytes.
struct RunsOfVectors {
  std::byte* data;
  int64_t runs, run_bytes, step;
};

struct Mixed {
  Integers most;  // the bits of the magnitudes that a lane's scale must cover, among which NaN is the largest
  int growth;     // of a product, by this step
};

// The rotation's second step.
template <bool kInPairs, int kChoice = 0>
SLIM_INLINE Mixed mix_runs(RunsOfVectors in) {
  constexpr int kGroup = kRotationGroups[kChoice];
  constexpr int kTwos = kGroup & -kGroup;
  if constexpr (kGroup > 1) {
    if (in.runs % kGroup != 0) {
      return mix_runs<kInPairs, kChoice + 1>(in);
    }
  }
  Integers most[2] = {};
  for (std::byte* group = in.data; group != in.data + in.runs * in.run_bytes; group += kGroup * in.run_bytes) {
    for (std::byte* at = group; at < group + in.run_bytes; at += in.step) {
      Floats x[kGroup];
      SLIM_UNROLL for (int i = 0; i < kGroup; ++i) {
        x[i] = i % kTwos % 4 == 3 ? -load<float>(at + i * in.run_bytes) : load<float>(at + i * in.run_bytes);
      }
      butterflies(x);
      SLIM_UNROLL for (int apart = kTwos; apart < kGroup; apart *= 3) {
        SLIM_UNROLL for (int i = 0; i < kGroup / 3; ++i) {
          const int first = i / apart * 3 * apart + i % apart;
          const Floats sum = x[first] + x[first + apart] + x[first + 2 * apart];
          SLIM_UNROLL for (int j = 0; j < 3; ++j) { x[first + j * apart] -= sum * (2.F / 3); }
        }
      }
      SLIM_UNROLL for (int i = 0; i < kGroup; ++i) {
        write(at + i * in.run_bytes, x[i]);
        most[i % 2] = larger(most[i % 2], Integers(magnitude_bits(x[i])));
        if constexpr (kInPairs) {
          const Floats pairs = x[i] + pick_lanes(x[i], lane_numbers<float>() ^ 1);
          most[i % 2] = larger(most[i % 2], Integers(magnitude_bits(pairs)));
        }
      }
    }
  }
  return {larger(most[0], most[1]), kTwos};
}

// The first step, for runs of a row. Wide vectors need two at once to keep the processor busy.
template <int kRuns>
SLIM_INLINE void rotate_some(const std::byte* from, std::byte* to) {
  constexpr int kCount = kRotated / kLanes<float>;
  Floats x[kRuns][kCount];
  const auto each_vector = [&](const auto& take) __attribute__((always_inline)) {
    SLIM_UNROLL for (int64_t i = 0; i < kRuns * kCount; ++i) { take(x[i / kCount][i % kCount], i); }
  };
  each_vector([&](Floats& each, int64_t i) __attribute__((always_inline)) {
    each = load<float>(from + i * kVectorBytes) * read<Floats>(kSigns.factors + i % kCount * kLanes<float>);
  });
  SLIM_UNROLL for (int apart = 1; apart < kLanes<float>; apart *= 2) {
    const Floats sign = (lane_numbers<float>() & apart) == 0 ? splat(1.F) : splat(-1.F);
    each_vector([&](Floats& each, int64_t) __attribute__((always_inline)) {
      each = settled(each * sign + pick_lanes(each, lane_numbers<float>() ^ apart));
    });
  }
  SLIM_UNROLL for (auto& run : x) { butterflies(run); }
  each_vector([&](Floats& each, int64_t i) __attribute__((always_inline)) { write(to + i * kVectorBytes, each); });
}

SLIM_INLINE void rotate_runs(const std::byte* values, int64_t depth, std::byte* to) {
  int64_t k = 0;
  for (; kVectorBytes == kCacheLine && k + 2 * kRotated <= depth; k += 2 * kRotated) {
    rotate_some<2>(values + 4 * k, to + 4 * k);
  }
  for (; k + kRotated <= depth; k += kRotated) {
    rotate_some<1>(values + 4 * k, to + 4 * k);
  }
  if (k < depth) {
    __builtin_memset(to + 4 * k, 0, 4 * kRotated);
    __builtin_memcpy(to + 4 * k, values + 4 * k, 4 * (depth - k));
    rotate_some<1>(to + 4 * k, to + 4 * k);
  }
}

// Returns the row's offset. Meanwhile it fetches a `later` row of floats.
template <class Dot>
SLIM_INLINE int32_t write_codes(const std::byte* rotated, int64_t depth, Floats factor, std::byte* row,
                                const std::byte* later) {
  constexpr int kZero = Dot::kInPairs || Dot::kSigned ? 0 : 128;
  Words sum{};
  for (int64_t k = 0; k < depth; k += kRotated) {
    SLIM_UNROLL for (int64_t i = 0; i < kRotated; i += kLanes<float>) {
      const auto codes = Integers(load<float>(rotated + 4 * (k + i)) * factor + (kRounder + kZero));
      store_bytes(row + k + i, codes);
      if (4 * i % kCacheLine == 0) {
        prefetch_far(later + 4 * (k + i));
      }
      sum += Words(codes);  // kRounder's bits add up to a multiple of 2^32 in the end
    }
  }
  return Dot::kInPairs ? static_cast<int32_t>(add_lanes<uint32_t, kLanes<float>>(sum) * -128U) : kZero;
}

// Each pass over a row waits for the end of the one before, so short rows take their passes together. A row that is not
// finite gets NaN for a scale.
template <class Dot>
void round_rotated(const Runs& rows, std::byte* to, int64_t to_stride, RowScale* scales, std::byte* spare) {
  constexpr int64_t kMostTogether = 8;
  const int64_t runs = (rows.length + kRotated - 1) / kRotated;
  const int64_t row_bytes = runs * 4 * kRotated;
  const int64_t together = smaller(1 + kRoundingSpareBytes / row_bytes, kMostTogether);
  for (int64_t first = 0; first < rows.count; first += together) {
    const int64_t count = smaller(together, rows.count - first);
    for (int64_t r = 0; r < count; ++r) {
      rotate_runs(rows.data + (first + r) * rows.stride, rows.length, spare + r * row_bytes);
    }
    Floats factors[kMostTogether];
    for (int64_t r = 0; r < count; ++r) {
      const auto limit =
          Floats(largest_lane(mix_runs<Dot::kInPairs>({spare + r * row_bytes, runs, 4 * kRotated, kVectorBytes}).most));
      factors[r] = limit > kLeastMagnitude ? 127 / limit : Floats{};
      scales[first + r].scale = limit[0] * (1.F / 127) + limit[0] * 0;
    }
    for (int64_t r = 0; r < count; ++r) {
      scales[first + r].offset =
          write_codes<Dot>(spare + r * row_bytes, runs * kRotated, factors[r], to + (first + r) * to_stride,
                           rows.data + smaller(first + r + together, rows.count - 1) * rows.stride);
    }
  }
}

// The first step, for a run of a vector of columns, whose rows are groups apart: first among neighbours, then among
// every eighth.
SLIM_INLINE void rotate_columns(std::byte* run) {
  constexpr int64_t kSide = 8;
  SLIM_UNROLL for (int64_t apart = 1; apart < kRotated; apart *= kSide) {
    for (int64_t j = 0; j < kSide; ++j) {
      Floats x[kSide];
      const int64_t first = j * (kSide / apart);
      SLIM_UNROLL for (int64_t i = 0; i < kSide; ++i) {
        x[i] = load<float>(run + (first + i * apart) * kBlockGroupBytes);
        x[i] = apart == 1 ? x[i] * kSigns.factors[first + i] : x[i];
      }
      butterflies(x);
      SLIM_UNROLL for (int64_t i = 0; i < kSide; ++i) { write(run + (first + i * apart) * kBlockGroupBytes, x[i]); }
    }
  }
}

template <bool kRotates>
void pack_panel(std::byte* values, int64_t depth, std::byte* panel) {
  for (int64_t at = 0; at < kBlockGroupBytes; at += kVectorBytes) {
    for (int64_t k = 0; kRotates && k < depth; k += kRotated) {
      rotate_columns(values + k * kBlockGroupBytes + at);
    }
    const auto value = [&](int64_t k)
                           __attribute__((always_inline)) { return load<float>(values + k * kBlockGroupBytes + at); };
    Mixed mixed{};
    if constexpr (kRotates) {
      mixed = mix_runs<false>({values + at, depth / kRotated, kRotated * kBlockGroupBytes, kBlockGroupBytes});
    }
    Integers most = mixed.most;
    for (int64_t k = 0; !kRotates && k < depth; k += 2) {
      most = larger(most, larger(Integers(magnitude_bits(value(k))), Integers(magnitude_bits(value(k + 1)))));
    }
    const Floats scale = Floats(most) / 127 + Floats(most) * 0;
    const Floats inverse = inverse_of(scale);
    Words sum{};
    for (int64_t k = 0; k < depth; k += 4) {
      Words group{};
      SLIM_UNROLL for (int i = 0; i < 4; ++i) {
        const auto code = Words(rounded(value(k + i) * inverse));
        sum += code;
        group |= (code & 0xff) << 8 * i;
      }
      write(panel + (2 + k / 4) * kBlockGroupBytes + at, group);
    }
    write(panel + at,
          kRotates ? scale / (kRotationShrink * kRotationShrink * static_cast<float>(kRotated * mixed.growth)) : scale);
    write(panel + kBlockGroupBytes + at, sum);
  }
}

template <class Dot>
void extend_range(const Runs& runs, FloatRange& range) {
  constexpr int64_t kStreams = 4;
  Floats lows[kStreams] = {};
  Floats highs[kStreams] = {};
  Floats zeros[kStreams] = {};  // unless a value is not finite
  Floats pairs{};
  const auto take = [&](int64_t s, Floats x) __attribute__((always_inline)) {
    lows[s] = smaller(lows[s], x);
    highs[s] = larger(highs[s], x);
    zeros[s] += x * 0;
    if constexpr (Dot::kInPairs) {
      pairs = larger(pairs, x + pick_lanes(x, lane_numbers<float>() ^ 1));
    }
  };
  const std::byte* from = runs.data;
  for (int64_t run = runs.count; run > 0; --run, from += runs.stride) {
    int64_t k = 0;
    for (; k + kStreams * kLanes<float> <= runs.length; k += kStreams * kLanes<float>) {
      SLIM_UNROLL for (int64_t s = 0; s < kStreams; ++s) {
        take(s, settled(load<float>(from + 4 * k + s * kVectorBytes)));
      }
    }
    for (; k < runs.length; k += kLanes<float>) {
      take(0, Floats(read_lanes(from + 4 * k, smaller(runs.length - k, kLanes<float>))));
    }
  }
  SLIM_UNROLL for (int64_t s = 1; s < kStreams; ++s) {
    lows[0] = smaller(lows[0], lows[s]);
    highs[0] = larger(highs[0], highs[s]);
    zeros[0] += zeros[s];
  }
  range = {smaller(-largest_lane(-lows[0])[0], range.low),
           larger(largest_lane(highs[0])[0], range.high) + add_lanes<float, kLanes<float>>(zeros[0]),
           larger(largest_lane(pairs)[0], range.pair)};
}

// One code is left for the rounding of the zero point.
template <class Dot>
RowScale scale_for(const FloatRange& range) {
  constexpr float kSteps = 254;
  constexpr float kLeastScale = 1e-30F;  // so that its inverse is finite
  const float low = range.low / kSteps;
  const float high = Dot::kInPairs ? larger(range.pair / kSteps - low, range.high / kSteps) : range.high / kSteps;
  const float scale = larger(kLeastScale, high - low) + 0 * range.high;
  const int zero = scale * 0 == 0 ? rounded(splat(-low * kSteps / scale))[0] : 0;
  return {scale, Dot::kSigned ? zero - 128 : zero};
}

// It may write the zero point up to a whole vector of floats beyond each run's end.
void round_runs(const Runs& runs, RowScale scale, std::byte* to, int64_t to_stride) {
  const Floats inverse = splat(1 / scale.scale);
  const Floats zero = splat(kRounder + static_cast<float>(scale.offset));
  const int64_t length = runs.length;
  const std::byte* from = runs.data;
  for (int64_t run = runs.count; run > 0; --run, from += runs.stride, to += to_stride) {
    int64_t k = 0;
    _Pragma("GCC unroll 4") for (; k + kLanes<float> <= length; k += kLanes<float>) {
      store_bytes(to + k, Integers(load<float>(from + 4 * k) * inverse + zero));
    }
    if (k < length) {
      store_bytes(to + k, Integers(Floats(read_lanes(from + 4 * k, length - k)) * inverse + zero));
    }
  }
}

template <class Dot>
constexpr CompactBackend kForRows{.step_depth = 4,
                                  .tile_rows = kTileRows,
                                  .block_bytes = kBlockDepth,
                                  .fuses = true,
                                  .multiply = multiply_compact<ByteStep<Dot, Dot::kInPairs>>,
                                  .pack = pack_panel<true>,
                                  .round_rows = round_rotated<Dot>};

template <class Dot>
constexpr CompactBackend kForPixels{.step_depth = 4,
                                    .tile_rows = kTileRows,
                                    .block_bytes = kBlockDepth,
                                    .fuses = true,
                                    .multiply = multiply_compact<ByteStep<Dot, false>>,
                                    .pack = pack_panel<false>,
                                    .extend_range = extend_range<Dot>,
                                    .scale_for = scale_for<Dot>,
                                    .round_runs = round_runs};

template <class Dot>
void offer_with(Backends& table) {
  table.compact[static_cast<int>(CompactFormat::Int8Rotated)] = &kForRows<Dot>;
  table.compact[static_cast<int>(CompactFormat::Int8)] = &kForPixels<Dot>;
}

}  // namespace

void offer_bytes([[maybe_unused]] const Abilities& has, Backends& table) {
  offer_with<FullDot>(table);
#ifdef __AVX2__
  if (!has.byte_dots) {
    offer_with<PairDot>(table);
  }
#endif
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
