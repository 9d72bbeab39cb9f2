// The register tile that the back ends share, each with a step of its own. The contracts are in cpu/backends.h.
//
// A step names its Element (of `b`), Lhs, Sums and kDepth, loads its operands and multiplies them.
#pragma once

#include "cpu/backends.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"
#include "cpu/isa/rough.h"

// Loops over a tile's rows `r` and vectors `v`.
#define SLIM_EACH_ROW SLIM_UNROLL for (int64_t r = 0; r < kRows; ++r)
#define SLIM_EACH_VECTOR SLIM_UNROLL for (int64_t v = 0; v < kVectors; ++v)

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

inline constexpr int kTileRows = 6;
inline constexpr int kBlockVectors = kBlockColumns / kLanes<float>;

// For a `b` as pack() writes it.
struct PackedStep {
  static constexpr bool kCompact = false;
  static constexpr int kParts = 1;
};

// For one in a compact format. If a step has several parts, they are loaded and multiplied in turn. A step of integers
// also gives each sum its start.
struct CompactStep {
  static constexpr bool kCompact = true;
  static constexpr int kParts = 1;
};

// Where vector `v` of a tile lies in a compact weight.
SLIM_INLINE int64_t in_panels(int64_t v, int64_t panel_bytes) {
  return v / kBlockVectors * panel_bytes + v % kBlockVectors * kVectorBytes;
}

// A vector of a row of a tile. The last has only `last` lanes of four bytes.
template <class V, int kVectors>
SLIM_INLINE V read_columns(const std::byte* row, int64_t v, int64_t last) {
  return v + 1 < kVectors ? read<V>(row + v * kVectorBytes) : V(read_lanes(row + v * kVectorBytes, last));
}

template <class Step, class V, int kRows, int kVectors>
SLIM_INLINE void store_tile(const Tile& t, int64_t first, int64_t last, V (&sums)[kRows][kVectors]) {
  const int64_t c_stride = t.c_stride;
  const auto add = [&](const std::byte* rows, int64_t stride) __attribute__((always_inline)) {
    SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] += read_columns<V, kVectors>(rows + (first + r) * stride, v, last); }
  };
  constexpr bool kHasBias = Step::kCompact && std::is_same_v<typename Step::Sums, Words>;  // from scale_tile()
  if (!kHasBias && t.addend != nullptr && t.addend_stride == 0) {
    SLIM_EACH_VECTOR {
      const V bias = read_columns<V, kVectors>(t.addend, v, last);
      SLIM_EACH_ROW { sums[r][v] += bias; }
    }
  } else if (t.addend != nullptr && t.addend_stride != 0) {
    add(t.addend, t.addend_stride);
  }
  if constexpr (Step::kCompact || std::is_same_v<typename Step::Element, float>) {
    if (t.residual != nullptr) {
      add(t.residual, c_stride);
    }
    if (t.clamps) {
      const V low = splat(t.low);
      const V high = splat(t.high);
      SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = smaller(high, larger(low, sums[r][v])); }
    }
  }
  std::byte* c = t.c + first * c_stride;
  SLIM_EACH_ROW {
    SLIM_EACH_VECTOR {
      v + 1 < kVectors ? write(c + v * kVectorBytes, sums[r][v])
                       : write_lanes(c + v * kVectorBytes, Words(sums[r][v]), last);
    }
    c += c_stride;
  }
}

// Whether rows have the same part of their scale, as neighbouring pixels mostly do.
template <int kRows, class Part>
SLIM_INLINE bool share(const RowScale* scales, const Part& part) {
  uint32_t differences = 0;
  SLIM_EACH_ROW { differences |= part(scales[r]) ^ part(scales[0]); }
  return differences == 0;
}

// Turns the sums of a compact step into what they stand for. Integers also get the addend, if that is one row.
template <class Sums, int kRows, int kVectors>
SLIM_INLINE void scale_tile(const Tile& t, int64_t first, int64_t last, const Sums (&sums)[kRows][kVectors],
                            Vector<float> (&values)[kRows][kVectors]) {
  using V = Vector<float>;
  if constexpr (std::is_same_v<Sums, Words>) {
    V columns[kVectors];
    V biases[kVectors];
    SLIM_EACH_VECTOR {
      biases[v] = t.addend != nullptr && t.addend_stride == 0 ? read_columns<V, kVectors>(t.addend, v, last) : V{};
      columns[v] = read<V>(t.head + in_panels(v, t.panel_bytes));
      columns[v] = t.factors != nullptr ? columns[v] * read_columns<V, kVectors>(t.factors, v, last) : columns[v];
    }
    if (share<kRows>(t.scales + first, [](RowScale row) { return bits_as<uint32_t>(row.scale); })) {
      SLIM_EACH_VECTOR {
        const V scale = columns[v] * t.scales[first].scale;
        SLIM_EACH_ROW { values[r][v] = times_plus(to_floats(sums[r][v]), scale, biases[v]); }
      }
    } else {
      SLIM_EACH_ROW {
        const V scale = splat(t.scales[first + r].scale);
        SLIM_EACH_VECTOR { values[r][v] = times_plus(to_floats(sums[r][v]), columns[v] * scale, biases[v]); }
      }
    }
  } else {
    SLIM_EACH_ROW SLIM_EACH_VECTOR { values[r][v] = sums[r][v]; }
    if (t.factors != nullptr) {
      SLIM_EACH_VECTOR {
        const V factor = read_columns<V, kVectors>(t.factors, v, last);
        SLIM_EACH_ROW { values[r][v] *= factor; }
      }
    }
  }
  // Whether a product is fused with the sum that follows would depend on the tile, and so on the number of rows.
  SLIM_EACH_ROW SLIM_EACH_VECTOR { values[r][v] = settled(values[r][v]); }
}

// Keeps kRows × kVectors sums in registers. Each step loads a row of the panel and broadcasts one value per row of `a`,
// which therefore needs no packing.
template <class Step, int kRows, int kVectors>
void tile(const Tile& t, int64_t first, const std::byte* prefetch, int64_t last) {
  using V = typename Step::Sums;
  constexpr int64_t kBytes = kLanes<typename Step::Element> * Step::kDepth * kSize<typename Step::Element>;
  constexpr int64_t kStepBytes = Step::kCompact ? kBlockGroupBytes : kVectors * kBytes;
  V sums[kRows][kVectors];
  const std::byte* a[kRows];
  SLIM_EACH_ROW { a[r] = t.a[first + r]; }
  if constexpr (Step::kCompact && std::is_same_v<V, Words>) {
    Step::start(t, first, sums);
  } else {
    SLIM_EACH_ROW SLIM_EACH_VECTOR { sums[r][v] = V{}; }
  }
  const auto fetch_rows = [&]<int kWrites>(const std::byte* rows) __attribute__((always_inline)) {
    SLIM_EACH_ROW {
      SLIM_UNROLL for (int64_t at = 0; at < int64_t{kVectors} * kVectorBytes; at += kCacheLine) {
        __builtin_prefetch(rows + (first + r) * t.c_stride + at, kWrites);
      }
    }
  };
  if (t.far_c) {
    fetch_rows.template operator()<1>(t.c);
  }
  if (t.residual != nullptr && t.residual != t.c) {
    fetch_rows.template operator()<0>(t.residual);
  }
  const std::byte* b = t.b;
  const int64_t a_step = Step::kCompact ? Step::kDepth * kSize<typename Step::Lhs> : t.a_step;
  const int64_t apart = Step::kCompact ? t.panel_bytes : t.prefetch_apart;
  int64_t at = 0;
  const auto step = [&]() __attribute__((always_inline)) {
    SLIM_UNROLL for (int part = 0; part < Step::kParts; ++part) {
      V row[kVectors];
      SLIM_EACH_VECTOR {
        // Settled, or each row of `a` loads it again.
        if constexpr (Step::kCompact) {
          row[v] = settled(Step::load_b(b + in_panels(v, apart), part));
        } else {
          row[v] = settled(Step::load_b(b + v * kBytes));
        }
      }
      SLIM_EACH_ROW {
        const V value = Step::load_a(a[r] + at + part * kSize<typename Step::Lhs>);
        SLIM_EACH_VECTOR { sums[r][v] = settled(Step::multiply_add(value, row[v], sums[r][v])); }
      }
    }
    at += a_step;
    asm("" : "+r"(at));  // or the compiler keeps an address for each row and step, and runs out of registers
    b += kStepBytes;
  };
  // Narrow vectors take two steps a round, so that the loop's own instructions count for less.
  constexpr bool kLight = Step::kCompact ? Step::kParts == 1 : std::is_same_v<typename Step::Lhs, float>;
  constexpr int kSteps = kVectorBytes < kCacheLine && kLight ? 2 : 1;
  const int64_t prefetch_step = t.prefetch_step;
  for (int64_t segment = 0; segment < t.segments; ++segment) {
    at = t.offsets[segment];
    if (t.steps % kSteps != 0) {
      step();
    }
    for (const std::byte* end = b + (t.steps & -kSteps) * kStepBytes; b != end; prefetch += kSteps * prefetch_step) {
      if constexpr (Step::kCompact) {
        SLIM_UNROLL for (int64_t i = 0; i < kSteps; ++i) {
          SLIM_UNROLL for (int64_t v = 0; v < kVectors; v += kBlockVectors) {
            prefetch_far(prefetch + i * prefetch_step + in_panels(v, apart));
          }
        }
      } else {
        prefetch_far(prefetch);
        prefetch_far(prefetch + apart);
      }
      SLIM_UNROLL for (int i = 0; i < kSteps; ++i) { step(); }
    }
  }
  if constexpr (Step::kCompact) {
    Vector<float> values[kRows][kVectors];
    scale_tile(t, first, last, sums, values);
    store_tile<Step>(t, first, last, values);
  } else {
    store_tile<Step>(t, first, last, sums);
  }
}

// Of the next tile, with this many rows left. A thin tile leaves the multipliers idle, so the last three share theirs
// evenly.
SLIM_INLINE int64_t tile_height(int64_t rows) {
  if (rows > int64_t{2} * kTileRows) {
    return smaller<int64_t>((rows + 2) / 3, kTileRows);
  }
  return rows > kTileRows ? (rows + 1) / 2 : rows;
}

using TileFunction = void (*)(const Tile&, int64_t first_row, const std::byte* prefetch, int64_t last);

// By vectors - 1 and rows - 1.
template <class Step, class Numbers = std::make_integer_sequence<int, kPanelVectors * kTileRows>>
constexpr TileFunction kTiles[1] = {};
template <class Step, int... kNumber>
constexpr TileFunction kTiles<Step, std::integer_sequence<int, kNumber...>>[sizeof...(kNumber)] = {
    tile<Step, kNumber % kTileRows + 1, kNumber / kTileRows + 1>...};

// For at most a tile's columns.
template <class Step>
void multiply_panel(const Tile& t, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = kLanes<typename Step::Element>;
  const int64_t before = (columns - 1) / kWidth;
  const int64_t last = (columns - before * kWidth) * (kLanes<float> / kWidth);
  const std::byte* prefetch = t.prefetch;
  constexpr int64_t kRowsToActivate = 24;  // at once, while they are in the level 1 cache
  for (int64_t row = 0, activated = 0; row < rows; prefetch += t.segments * t.steps * t.prefetch_step) {
    const int64_t inner_end = rows - t.bottom.rows;
    const int64_t height = tile_height((row < t.top.rows ? t.top.rows : row < inner_end ? inner_end : rows) - row);
    const TileFunction multiply = kTiles<Step>[before * kTileRows + height - 1];
    if (Step::kCompact && (row < t.top.rows || row >= inner_end)) {
      const int64_t skipped = row < t.top.rows ? t.top.segments : 0;
      Tile edge = t;
      edge.offsets += skipped;
      edge.b += skipped * t.steps * kBlockGroupBytes;
      edge.segments -= row < t.top.rows ? skipped : t.bottom.segments;
      multiply(edge, row, prefetch, last);
    } else {
      multiply(t, row, prefetch, last);
    }
    row += height;
    if (Step::kCompact && t.curve != nullptr && (row - activated >= kRowsToActivate || row == rows)) {
      activate_roughly(t.c + activated * t.c_stride, t.c_stride, row - activated, columns, *t.curve);
      activated = row;
    }
  }
}

// The tiles of some columns share out the prefetching of the next ones, so weights arrive from memory during the
// arithmetic. The tiles' widths are nearly equal, as their heights are.
template <class Step>
void multiply_compact(const Tile& whole, int64_t rows, int64_t columns) {
  constexpr int64_t kNearBytes = 1280;  // how far ahead a tile fetches what it will read itself
  const int64_t tiles = (rows + kTileRows - 1) / kTileRows;
  const int64_t vectors = (columns + kLanes<float> - 1) / kLanes<float>;
  Tile t = whole;
  t.prefetch_step = (kBlockGroupBytes + tiles - 1) / tiles;
  for (int64_t v = 0, width = 0; v < vectors; v += width) {
    const int64_t parts = (vectors - v + kPanelVectors - 1) / kPanelVectors;
    width = kBlockVectors == 1 ? (vectors - v + parts - 1) / parts : kPanelVectors;
    const auto moved = [&](const std::byte* row) { return row != nullptr ? row + v * kVectorBytes : nullptr; };
    t.b = whole.b + in_panels(v, t.panel_bytes);
    t.head = whole.head + in_panels(v, t.panel_bytes);
    t.c = whole.c + v * kVectorBytes;
    t.addend = moved(whole.addend);
    t.residual = moved(whole.residual);
    t.factors = moved(whole.factors);
    t.prefetch = t.b + (kBlockVectors > 1 && tiles == 1 ? kNearBytes
                                                        : (width + kBlockVectors - 1) / kBlockVectors * t.panel_bytes);
    multiply_panel<Step>(t, rows, smaller<int64_t>(width * kLanes<float>, columns - v * kLanes<float>));
  }
}

// The part of a back end that gemm() needs for its sums.
template <class Step>
consteval Backend packed_backend() {
  using T = typename Step::Element;
  return {.lhs_dtype = kDTypeOf<typename Step::Lhs>,
          .sum_dtype = std::is_integral_v<T> ? DType::Int32 : kDTypeOf<Sum<T>>,
          .item_size = kSize<T>,
          .sum_size = kSize<Sum<T>>,
          .lanes = kLanes<T>,
          .panel = kPanelVectors * kLanes<T>,
          .step_depth = Step::kDepth,
          .tile_rows = kTileRows,
          .multiply = multiply_panel<Step>,
          .pack = pack<Step>};
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
