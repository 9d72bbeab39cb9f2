// Products with weights that have a scale for each block: int4, and int8 as earlier releases stored it.
//
// Columns lie across the lanes, so no sum crosses them. Weights are the unsigned side of the dot product, and what
// their zero point adds depends on the row alone. Activations are scaled so that no two neighbours sum to more than
// 128: two products then fit an int16, at a small part of the cost of giving up a bit.
#include "cpu/isa/dot.h"
#include "cpu/isa/tile.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {
namespace {

constexpr uint32_t kInfinityBits = 0x7f800000;

template <CompactFormat kFormat>
struct Layout {
  static constexpr bool kAffine = kFormat == CompactFormat::Int4Affine;
  static constexpr int kGroups = kFormat == CompactFormat::Int8Blocks ? 8 : 4;
  static constexpr int kZero = kGroups == 8 ? 128 : 8;
  static constexpr int64_t kScales = kGroups * kBlockGroupBytes;
  static constexpr int64_t kBytes = kBlockBytes[static_cast<int>(kFormat)];
  // A row's integers are followed by their scale, and by their sum times -kZero.
  static constexpr int64_t kRowBytes = kBlockDepth + 8;
};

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
  most = largest_lane(most);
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

template <class L>
void round_rows(const Runs& rows, std::byte* to, int64_t to_stride, RowScale* /*scales*/, std::byte* /*spare*/) {
  for (int64_t r = 0; r < rows.count; ++r) {
    const std::byte* values = rows.data + r * rows.stride;
    std::byte* row = to + r * to_stride;
    int64_t depth = rows.length;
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

template <class L>
void pack_block(const std::byte* values, std::byte* block) {
  for (int64_t at = 0; at < kBlockGroupBytes; at += kVectorBytes) {
    const Columns x{values + at};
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

template <class L>
void pack_panel(std::byte* values, int64_t depth, std::byte* panel) {
  for (int64_t k = 0; k < depth; k += kBlockDepth, panel += L::kBytes) {
    pack_block<L>(values + k * kBlockGroupBytes, panel);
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

// sums = a × b, for a few rows and panels and the whole depth. Strides are in bytes.
struct BlockTile {
  const std::byte* a;
  int64_t a_stride;
  const std::byte* b;
  int64_t panels, blocks;  // with fewer panels than the tile has, it repeats the last
  std::byte* sums;
  int64_t sums_stride;
  const std::byte* prefetch;  // memory that a later tile needs
  int64_t prefetch_lines;     // for each block
};

// It also holds a block's products and their operands in registers, so it is lower than the other back ends' tiles.
constexpr int64_t kPanels = kBlockVectors < kPanelVectors ? kPanelVectors / kBlockVectors : 1;
constexpr int kMostRows = kBlockVectors > kPanelVectors ? 2 : 4;

template <class L, class Dot, int kRows>
void block_tile(const BlockTile& t) {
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
    add_integer_block<L, Dot>(a, t.a_stride, b, at, sums);
  }
  SLIM_EACH_ROW SLIM_EACH_VECTOR { write(t.sums + r * t.sums_stride + v * kVectorBytes, sums[r][v]); }
}

// The rows are evenly spaced. The weight is read as one stream, and the tiles of a panel share out the prefetching of
// the next.
template <class L, class Dot>
void multiply_blocks(const Tile& whole, int64_t rows, int64_t columns) {
  constexpr int64_t kNearBytes = 1280;  // how far ahead a tile fetches what it will read itself
  constexpr void (*kByRows[])(const BlockTile&) = {block_tile<L, Dot, 1>, block_tile<L, Dot, 2>,
                                                   block_tile<L, Dot, kMostRows - 1>, block_tile<L, Dot, kMostRows>};
  const int64_t panels = (columns + kBlockColumns - 1) / kBlockColumns;
  const int64_t tiles = (rows + kMostRows - 1) / kMostRows;
  const int64_t lines = (kPanels * L::kBytes + kCacheLine * tiles - 1) / (kCacheLine * tiles);
  const int64_t ahead = kPanels == 1 && tiles == 1 ? kNearBytes : kPanels * whole.panel_bytes;
  const int64_t a_stride = rows > 1 ? whole.a[1] - whole.a[0] : 0;
  for (int64_t i = 0; i < panels; i += kPanels) {
    const std::byte* panel = whole.b + i * whole.panel_bytes;
    BlockTile t{whole.a[0],     a_stride,      panel, panels - i, whole.steps, whole.c + i * kBlockGroupBytes,
                whole.c_stride, panel + ahead, lines};
    for (int64_t row = 0; row < rows; row += kMostRows) {
      kByRows[smaller<int64_t>(kMostRows, rows - row) - 1](t);
      t.a += kMostRows * a_stride;
      t.sums += kMostRows * t.sums_stride;
      t.prefetch += t.blocks * lines * kCacheLine;
    }
  }
}

template <CompactFormat kFormat, class Dot, class L = Layout<kFormat>>
constexpr CompactBackend kBackend{.step_depth = kBlockDepth,
                                  .tile_rows = kMostRows,
                                  .block_bytes = L::kRowBytes,
                                  .fuses = false,
                                  .multiply = multiply_blocks<L, Dot>,
                                  .pack = L::kAffine ? nullptr : pack_panel<L>,
                                  .round_rows = round_rows<L>};

template <class Dot>
void offer_with(Backends& table) {
  table.compact[static_cast<int>(CompactFormat::Int8Blocks)] = &kBackend<CompactFormat::Int8Blocks, Dot>;
  table.compact[static_cast<int>(CompactFormat::Int4)] = &kBackend<CompactFormat::Int4, Dot>;
  table.compact[static_cast<int>(CompactFormat::Int4Affine)] = &kBackend<CompactFormat::Int4Affine, Dot>;
}

}  // namespace

void offer_blocks([[maybe_unused]] const Abilities& has, Backends& table) {
  offer_with<FullDot>(table);
#ifdef __AVX2__
  if (!has.byte_dots) {
    offer_with<PairDot>(table);
  }
#endif
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
