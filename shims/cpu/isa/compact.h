// Products with compact weights. Their layouts are in core/compact_format.h, their contracts in cpu/integer_kernels.h.
//
// Columns lie across the lanes, so no sum crosses them. Weights are the unsigned side of the dot product, and what
// their zero point adds depends on the row alone. Activations are scaled so that no two neighbours sum to more than
// 128: two products then fit an int16, at a small part of the cost of giving up a bit.
#pragma once

#include "cpu/integer_kernels.h"
#include "cpu/isa/dot.h"
#include "cpu/isa/epilogue.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

inline constexpr int kBlockVectors = kBlockColumns / kLanes<float>;
inline constexpr uint32_t kInfinityBits = 0x7f800000;
inline constexpr float kLeastMagnitude = 1e-35F;  // below it, the inverse of a scale could overflow

template <CompactFormat kFormat>
struct Layout {
  static constexpr bool kFloats = kFormat == CompactFormat::BFloat16;
  static constexpr bool kAffine = kFormat == CompactFormat::Int4Affine;
  static constexpr int kGroups = kFloats ? 16 : kFormat == CompactFormat::Int8 ? 8 : 4;
  static constexpr int kZero = kGroups == 8 ? 128 : 8;
  static constexpr int64_t kScales = kGroups * kBlockGroupBytes;
  static constexpr int64_t kBytes = kBlockBytes[static_cast<int>(kFormat)];
  // A row's integers are followed by their scale, and by their sum times -kZero.
  static constexpr int64_t kRowBytes = kFloats ? 4 * kBlockDepth : kBlockDepth + 8;
};

SLIM_INLINE Words magnitude_bits(Vector<float> values) { return Words(values) & 0x7fffffff; }

// Gives every lane the result of combining all.
template <class Combine>
SLIM_INLINE Integers across_lanes(Integers values, const Combine& combine) {
  SLIM_UNROLL for (int apart = kLanes<float> / 2; apart > 0; apart /= 2) {
    values = combine(values, pick_lanes(values, lane_numbers<float>() ^ apart));
  }
  return values;
}

// Magnitudes are compared as integers, among which NaN is the largest. A block that is not finite gets NaN for a scale.
template <int kZero>
SLIM_INLINE void quantize_block(const std::byte* from, std::byte* to) {
  constexpr int kCount = kBlockDepth / kLanes<float>;
  Vector<float> halves[kCount];
  Integers most{};
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    halves[i] = load<float>(from + i * int64_t{kVectorBytes}) * 0.5F;
    most = larger(most, Integers(magnitude_bits(halves[i])));
    if constexpr (kZero == 128) {
      most = larger(most, Integers(magnitude_bits(halves[i] + pick_lanes(halves[i], lane_numbers<float>() ^ 1))));
    }
  }
  most = across_lanes(most, [](Integers a, Integers b) __attribute__((always_inline)) { return larger(a, b); });
  const auto limit = Vector<float>(most);
  const Vector<float> factor = limit > kLeastMagnitude ? 127 / limit : Vector<float>{};
  Words sum{};
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
    const Integers values = rounded(halves[i] * factor);
    store_bytes(to + i * kLanes<float>, values);
    sum += Words(values);
  }
  const Integers total = across_lanes(Integers(sum), [](Integers a, Integers b) __attribute__((always_inline)) {
    return Integers(Words(a) + Words(b));
  });
  write(to + kBlockDepth, limit[0] * (2.F / 127) + limit[0] * 0);
  write(to + kBlockDepth + 4, static_cast<uint32_t>(total[0]) * static_cast<uint32_t>(-kZero));
}

template <CompactFormat kFormat>
void prepare(const std::byte* values, int64_t depth, std::byte* row) {
  using L = Layout<kFormat>;
  if constexpr (L::kFloats) {
    __builtin_memcpy(row, values, 4 * depth);
    __builtin_memset(row + 4 * depth, 0, 4 * (-depth & (kBlockDepth - 1)));
  } else {
    for (; depth >= kBlockDepth; depth -= kBlockDepth, values += 4 * kBlockDepth, row += L::kRowBytes) {
      quantize_block<L::kZero>(values, row);
    }
    if (depth > 0) {
      std::byte padded[4 * kBlockDepth] = {};
      __builtin_memcpy(padded, values, 4 * depth);
      quantize_block<L::kZero>(padded, row);
    }
  }
}

// A vector of columns of a block that is to be packed.
struct Columns {
  const std::byte* data;
  SLIM_INLINE Vector<float> operator[](int k) const { return load<float>(data + k * kBlockGroupBytes); }
};

SLIM_INLINE Vector<float> inverse_of(Vector<float> scale) {
  return Vector<float>(magnitude_bits(scale)) > kLeastMagnitude ? 1 / scale : Vector<float>{};
}

template <int kZero>
SLIM_INLINE Integers level(Vector<float> scaled) {
  return rounded(clamp<float>(scaled, -kZero, kZero - 1));
}

// Tries steps near the one that gives `extreme` the level -8. For each, least squares give the best scale for its
// levels.
SLIM_INLINE Vector<float> best_int4_scale(Columns x, Vector<float> extreme) {
  const Vector<float> unit = inverse_of(extreme);
  Vector<float> best{};
  Vector<float> best_fit{};
  for (int trial = 0; trial < 9; ++trial) {
    const float factor = -7 - 0.25F * static_cast<float>(trial);
    Vector<float> products{};
    Vector<float> squares = splat(1e-9F);
    for (int k = 0; k < kBlockDepth; ++k) {
      const Vector<float> value = x[k] * unit;
      const Vector<float> q = to_floats(Words(level<8>(value * factor)));
      products += q * value;
      squares += q * q;
    }
    const Vector<float> scale = products / squares;
    best = scale * products > best_fit ? scale : best;
    best_fit = larger(scale * products, best_fit);
  }
  return best * extreme;
}

template <CompactFormat kFormat>
void pack_block(const std::byte* values, std::byte* block) {
  using L = Layout<kFormat>;
  for (int64_t at = 0; at < kBlockGroupBytes; at += kVectorBytes) {
    const Columns x{values + at};
    if constexpr (L::kFloats) {
      for (int group = 0; group < L::kGroups; ++group) {
        write(block + group * kBlockGroupBytes + at, bfloat16_bits(x[2 * group]) | bfloat16_bits(x[2 * group + 1])
                                                                                       << 16);
      }
    } else {
      Vector<float> extreme{};
      for (int k = 0; k < kBlockDepth; ++k) {
        extreme = Integers(magnitude_bits(x[k])) > Integers(magnitude_bits(extreme)) ? x[k] : extreme;
      }
      // int8's scale is rounded up, so that nothing is clipped.
      Vector<float> scale = L::kZero == 8 ? best_int4_scale(x, extreme) : extreme * ((1 + 0x1p-8F) / 127);
      scale = magnitude_bits(extreme) < kInfinityBits ? scale : splat(__builtin_nanf(""));
      std::byte* scales = block + L::kScales + at / 2;
      store<BFloat16>(scales, scale);
      const Vector<float> inverse = inverse_of(load<BFloat16>(scales));
      Words groups[L::kGroups] = {};
      SLIM_UNROLL for (int half = 0; half < 2; ++half) {
        SLIM_UNROLL for (int k = 16 * half; k < 16 * half + 16; ++k) {
          const Words code = (Words(level<L::kZero>(x[k] * inverse)) + L::kZero) & (2 * L::kZero - 1);
          groups[k / 4 % L::kGroups] |= code << (k % 4 * 8 + k / 4 / L::kGroups * 4);
        }
      }
      SLIM_UNROLL for (int group = 0; group < L::kGroups; ++group) {
        write(block + group * kBlockGroupBytes + at, groups[group]);
      }
    }
  }
}

// Loops over a tile's rows `r` and vectors `v`.
#define SLIM_EACH_ROW SLIM_UNROLL for (int64_t r = 0; r < kRows; ++r)
#define SLIM_EACH_VECTOR SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v)

template <int kRows, int kVectors>
SLIM_INLINE void add_bfloat16_block(const std::byte* a, int64_t a_stride, const std::byte* const (&b)[kVectors],
                                    int64_t at, Vector<float> (&sums)[kRows][kVectors]) {
  _Pragma("GCC unroll 2") for (int64_t group = 0; group < Layout<CompactFormat::BFloat16>::kGroups; ++group) {
    SLIM_UNROLL for (int64_t half = 0; half < 2; ++half) {
      Vector<float> weights[kVectors];
      SLIM_EACH_VECTOR {
        const auto pair = read<Words>(b[v] + at + group * kBlockGroupBytes);
        weights[v] = Vector<float>(half == 0 ? pair << 16 : pair & 0xffff0000);
      }
      SLIM_EACH_ROW {
        const Vector<float> value = splat(read<float>(a + r * a_stride + (2 * group + half) * 4));
        SLIM_EACH_VECTOR { sums[r][v] += value * weights[v]; }
      }
    }
  }
}

// With 4 bits, all of a block's products fit the int16 in which PairDot has them. A signed dot product takes codes of
// 4 bits as they are, and those of 8 less their zero point, which leaves nothing to correct.
template <class L, class Dot, int kRows, int kVectors>
SLIM_INLINE void add_integer_block(const std::byte* a, int64_t a_stride, const std::byte* const (&b)[kVectors],
                                   int64_t at, Vector<float> (&sums)[kRows][kVectors]) {
  constexpr bool kShort = Dot::kInPairs && L::kGroups == 4;
  constexpr bool kCentred = Dot::kSigned && L::kGroups == 8;
  const auto correction = [&](int64_t r)
                              __attribute__((always_inline)) { return splat_word(a + r * a_stride + kBlockDepth + 4); };
  Words dots[kRows][kVectors];
  SLIM_EACH_ROW SLIM_EACH_VECTOR { dots[r][v] = kShort || kCentred ? Words{} : correction(r); }
  SLIM_UNROLL for (int64_t step = 0; step < kBlockDepth / 4; ++step) {
    const int64_t quad = L::kGroups == 8 ? step : step / 2 + step % 2 * 4;
    Words weights[kVectors];
    SLIM_EACH_VECTOR {
      weights[v] = read<Words>(b[v] + at + quad % L::kGroups * kBlockGroupBytes);
      if constexpr (L::kGroups == 4) {
        weights[v] = (quad < 4 ? weights[v] : weights[v] >> 4) & 0x0f0f0f0f;
      } else if constexpr (kCentred) {
        weights[v] ^= 0x80808080;
      }
    }
    SLIM_EACH_ROW {
      const Words values = splat_word(a + r * a_stride + quad * 4);
      SLIM_EACH_VECTOR {
        if constexpr (kShort) {
          dots[r][v] = settled(Dot::add_pairs(dots[r][v], weights[v], values));
        } else {
          dots[r][v] = Dot::add(dots[r][v], weights[v], values);
        }
      }
    }
  }
  SLIM_EACH_VECTOR {
    const std::byte* scales = b[v] + at + L::kScales;
    const Vector<float> scale =
        L::kAffine ? load<float>(scales) : load<BFloat16>(scales - v % kBlockVectors * kVectorBytes / 2);
    SLIM_EACH_ROW {
      const auto row_scale = read<float>(a + r * a_stride + kBlockDepth);
      if constexpr (kShort) {
        dots[r][v] = Dot::widen(dots[r][v]) + correction(r);
      }
      Vector<float> term = to_floats(dots[r][v]) * scale;
      if constexpr (L::kAffine) {
        term -= to_floats(correction(r)) * (load<float>(scales + kBlockGroupBytes) / L::kZero);
      }
      sums[r][v] += term * row_scale;
    }
  }
}

template <CompactFormat kFormat, class Dot, int kRows, int kPanels>
void compact_tile(const CompactTile& t) {
  using L = Layout<kFormat>;
  constexpr int kVectors = kPanels * kBlockVectors;
  const std::byte* b[kVectors];
  SLIM_EACH_VECTOR {
    const int64_t panel = v < kBlockVectors ? 0 : v / kBlockVectors < t.panels ? v / kBlockVectors : t.panels - 1;
    b[v] = t.b + panel * t.blocks * L::kBytes + v % kBlockVectors * kVectorBytes;
  }
  Vector<float> sums[kRows][kVectors];
  SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = Vector<float>{}; }
  const std::byte* a = t.a;
  const std::byte* prefetch = t.prefetch;
  for (int64_t at = 0; at < t.blocks * L::kBytes; at += L::kBytes, a += L::kRowBytes) {
    for (int64_t line = 0; line < t.prefetch_lines; ++line, prefetch += kCacheLine) {
      prefetch_far(prefetch);
    }
    if constexpr (L::kFloats) {
      add_bfloat16_block(a, t.a_stride, b, at, sums);
    } else {
      add_integer_block<L, Dot>(a, t.a_stride, b, at, sums);
    }
  }
  SLIM_EACH_ROW SLIM_EACH_VECTOR { write(t.sums + r * t.sums_stride + v * kVectorBytes, sums[r][v]); }
}

#undef SLIM_EACH_ROW
#undef SLIM_EACH_VECTOR

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
