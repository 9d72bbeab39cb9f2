// The back ends of products: one for each kind of arithmetic, with its own tile, packing and set-up. Linear layers,
// convolutions and attention share them. Each is a file in cpu/isa/backends/, which offers itself if the processor has
// what it needs. As cpu/kernels.h, this defines no function.
#pragma once

#include "core/compact_format.h"
#include "cpu/kernels.h"

namespace slim::cpu {

// What one of a row's integers stands for, and what its back end needs to take their zero point off.
struct RowScale {
  float scale;
  int32_t offset;
};

// c = a × b + addend. All strides and offsets are in bytes.
// Each row of `a` is read in place, as `segments` runs of `steps` steps that start at `offsets`.
struct Tile {
  const std::byte* const* a;
  const int64_t* offsets;
  int64_t segments, steps, a_step;
  const std::byte* b;  // as pack() writes it
  std::byte* c;        // of Sum
  int64_t c_stride;
  const std::byte* addend;  // of Sum, or null
  int64_t addend_stride;
  const std::byte* prefetch;  // memory that a later tile needs, in two runs that lie `prefetch_apart`
  int64_t prefetch_step, prefetch_apart;
  bool far_c;  // `c` is unlikely to be in the level 1 cache
  // Only for a back end that fuses: rows like those of `c` that are added too, and whether results are kept from `low`
  // to `high`.
  const std::byte* residual = nullptr;
  bool clamps = false;
  float low = 0, high = 0;

  // The rest is only for a compact `b`, whose back end sets `a_step` and the prefetching itself.
  const std::byte* head = nullptr;  // of b's first panel
  int64_t panel_bytes = 0;
  const RowScale* scales = nullptr;    // of the rows, if they are integers
  const std::byte* factors = nullptr;  // null, or a float32 for each column, by which its sums are multiplied
  const Activation* curve = nullptr;   // null, or one of a kind after Clamp. Its results are within 1e-4 of their size
  // So many rows at the start have only zeros in their first segments, and so many at the end in their last ones.
  struct Edge {
    int64_t rows, segments;
  } top{}, bottom{};
};

// A small square of runs of elements, with strides in bytes.
struct Square {
  std::byte* data;
  int64_t down, across;
};

struct Backend;

// The transforms for a patch of n×n outputs. Each takes `count` squares side by side, which fill whole vectors.
struct WinogradKernels {
  // What zeros among float weights rule out.
  enum Zeros : uint8_t {
    Harmless,
    Squares,  // n = 4: a channel that ignores others can have a contrast of its own, which `output` does not see
    Taps,     // any n: the rounding errors of an input that a mask excludes would reach the output
  };
  // From 3×3 and from (n + 2)×(n + 2), both to the latter, in Backend::lhs_dtype.
  Zeros (*weight)(Square from, Square to, int64_t count);
  Zeros (*input)(Square from, Square to, int64_t count);
  // Back to n×n, plus `bias`, which may be null. False if a sum is not finite. With n = 4, rounding errors spread over
  // the patch, so it is also false if one pixel's sums are kWinogradContrast times smaller than the mean.
  bool (*output)(Square from, Square to, int64_t count, const std::byte* bias);
  const Backend* products = nullptr;  // whose tiles take the transformed weights, if they are wider than the given ones
};
inline constexpr int kWinogradContrast = 32;
// So many squares with some zeros, of about a thousand, are a mask. Fewer happen by chance.
inline constexpr int kWinogradMasked = 4;

// For operands that keep their values. The right one is packed in panels as wide as a tile.
struct Backend {
  DType lhs_dtype, sum_dtype;  // of a tile's `a` and `c`
  int64_t item_size, sum_size;
  int64_t lanes, panel;  // columns of a vector, and of a whole panel
  int64_t step_depth;    // products that one step adds to each sum
  int64_t tile_rows;

  // For any number of rows, and at most a panel's columns.
  void (*multiply)(const Tile&, int64_t rows, int64_t columns);
  // Writes [depth, columns] elements as [depth / step_depth, width, step_depth], where width is `columns` rounded up
  // to whole vectors. The padding is zeros or repeats a column.
  void (*pack)(const std::byte* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
               std::byte* packed);
  decltype(Kernels::finish) finish;  // null for integers
  // Applies an activation of a kind after Clamp in place. Only float32 has it, and only that back end fuses.
  void (*activate)(std::byte* results, int64_t stride, int64_t rows, int64_t columns, const Activation&);

  // A vector of Sum times an unpacked matrix, whose stride in bytes is between columns and rows respectively.
  // Integers have only the first, and their vector is int8.
  using VectorProduct = void (*)(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns,
                                 std::byte* sums);
  VectorProduct dot_columns, add_rows;
  // The same sums to the last bit, from one packed panel whose `stride` is that of its rows. Null if step_depth > 1.
  VectorProduct dot_panel, add_panel;
  WinogradKernels winograd2, winograd4;  // by n; their functions may be null
};

// Runs of float32, `stride` bytes apart.
struct Runs {
  const std::byte* data;
  int64_t count, stride, length;
};

// Of some values and 0. `high` is NaN unless all are finite. `pair` is the largest sum of two neighbours.
struct FloatRange {
  float low, high, pair;
};

// Room for the further rows that are rotated together with one. They should all stay in the level 1 cache.
inline constexpr int64_t kRoundingSpareBytes = 8192;

// For a right operand in one of the formats of core/compact_format.h. The left one is float32 that the back end
// rounds, and the results are float32.
struct CompactBackend {
  int64_t step_depth, tile_rows;
  int64_t block_bytes;  // of the part of a rounded row that meets a block
  bool fuses;           // or else it adds nothing to its sums, and `c` needs room for a multiple of 64 columns

  // For any number of rows and columns. The sums of one do not depend on the others.
  void (*multiply)(const Tile&, int64_t rows, int64_t columns);
  // Rounds [padded depth, kBlockColumns] of float32 into a panel, and spends them. Null for Int4Affine.
  void (*pack)(std::byte* values, int64_t depth, std::byte* panel);
  // Rounds each row by itself, and pads it. It writes `scales` if its tile reads them. `spare` has room for a padded
  // row of float32 and kRoundingSpareBytes more. Null for Int8.
  void (*round_rows)(const Runs&, std::byte* to, int64_t to_stride, RowScale* scales, std::byte* spare);

  // For the pixels of a convolution, which share a scale. The first two are null if they need none.
  void (*extend_range)(const Runs&, FloatRange&);
  RowScale (*scale_for)(const FloatRange&);  // its offset is the byte that stands for 0
  void (*round_runs)(const Runs&, RowScale, std::byte* to, int64_t to_stride);

  // For attention: writes each row's e^(score - maximum) as a rounded row, with their maximum and their sum. The scores
  // are padded with -infinity to whole blocks. Null if the format is not for values.
  void (*exponentiate)(const Runs& scores, std::byte* to, int64_t to_stride, float* maxima, float* totals);
};

// What the processor has beyond its instruction set, and may be used.
struct Abilities {
  bool byte_dots;  // VNNI
  bool pair_dots;  // a dot product of bfloat16 that is faster than two multiply-adds
};

struct Backends {
  const Backend *float32, *float64, *bfloat16, *float16;
  const Backend* bfloat16_pairs;  // for an even depth, or null
  // Of int8 weights, with int32 sums. The left operand is int8 on AArch64. On x86 it is uint8 where one instruction
  // adds four products, and elsewhere int16, in which pairs of them cannot saturate.
  const Backend* exact;
  Backend::VectorProduct dot_int8_columns;         // as Backend::dot_columns, for float32 sums and int8 elements
  const CompactBackend* compact[kCompactFormats];  // NOLINT(*-c-arrays): std::array would bring functions
};

// Puts a file's back ends in the table. A later offer replaces an earlier one.
using Offer = void(const Abilities&, Backends&);

// The best for isa() and the processor's abilities, less those that SLIMTENSOR_CPU_VNNI or _BF16 turn off.
const Backends& backends();
// For floats. `even_depth`: every run of products has an even length, so bfloat16 can be multiplied in pairs.
const Backend& product_backend(DType dtype, bool even_depth = false);
const CompactBackend& compact_backend(CompactFormat format);

}  // namespace slim::cpu
