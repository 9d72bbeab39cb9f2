// The vector loops under the CPU operators, as a table per instruction set and element type.
//
// cpu/isa/ is compiled once per instruction set and includes this header, so it defines no function: the linker
// could pick an AVX-512 copy of one for every caller. "Sum" below is double for float64 and float for the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype_table.h"

namespace slim::cpu {

inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;
inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kNormalsAtOnce = 64;

// NOLINTBEGIN(*-c-arrays): std::array would bring functions

// c = a × b + addend for up to kTileRows rows and one panel. All strides and offsets are in bytes.
// Each row of `a` is read in place, as `segments` runs of `steps` values that start at `offsets`.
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
  // Only for float32: rows like those of `c` that are added too, and whether results are kept from `low` to `high`.
  const std::byte* residual = nullptr;
  bool clamps = false;
  float low = 0, high = 0;
};

struct Activation {
  enum Kind : uint8_t { None, Clamp, LeakyRelu, Sigmoid, Swish, HardSigmoid, HardSwish, Tanh, Gelu, GeluTanh };
  Kind kind = None;
  double low = 0, high = 0;  // of Clamp
  double slope = 0;          // of LeakyRelu
};
inline constexpr Activation kRelu{Activation::Clamp, 0, __builtin_inf()};

// What is done to a result before it is rounded and stored: activation(result + residual_factor * residual).
struct Fusion {
  Activation activation{};
  const std::byte* residual = nullptr;  // laid out as the output, which it may be; or null
  double residual_factor = 1;
};

// What turns sums into results: alpha * sums + beta * addend, and then the fusion. Row strides are in bytes.
struct Epilogue {
  std::byte* out;
  int64_t out_stride;
  const std::byte* addend = nullptr;
  int64_t addend_stride = 0;
  double alpha = 1, beta = 1;
  Fusion fusion{};
};

// `pixels` outputs of a depthwise convolution in channels-last order. Offsets are in bytes. Each `group` channels
// in a row may also mix: that is a power of two, and above 1 it divides Kernels::lanes, which is at most `channels`.
struct DepthwiseRow {
  struct Tap {
    const std::byte* input;   // for the first pixel
    const std::byte* weight;  // [group, channels] of Sum
  };
  const Tap* taps;
  int64_t tap_count, pixels, pixel_step, channels, group;
  const std::byte* bias;  // or null
  std::byte* out;
  Fusion fusion;  // its residual is not `out`
};

// The rows of a table that `count` indices pick, but for those equal to `padding`. The stride is in bytes.
struct PickedRows {
  const std::byte* table;
  int64_t stride, rows, columns, padding;
  const int64_t* indices = nullptr;
  int64_t count = 0;
  int64_t ahead = 0;  // more indices follow, for prefetching
};

// A small square of runs of elements, with strides in bytes.
struct Square {
  std::byte* data;
  int64_t down, across;
};

struct Kernels;

// The transforms for a patch of n×n outputs. Each takes `count` squares side by side, which fill whole vectors.
struct WinogradKernels {
  // What zeros among float weights rule out.
  enum Zeros : uint8_t {
    Harmless,
    Squares,  // n = 4: a channel that ignores others can have a contrast of its own, which `output` does not see
    Taps,     // any n: the rounding errors of an input that a mask excludes would reach the output
  };
  // From 3×3 and from (n + 2)×(n + 2), both to the latter, in Kernels::lhs_dtype.
  Zeros (*weight)(Square from, Square to, int64_t count);
  Zeros (*input)(Square from, Square to, int64_t count);
  // Back to n×n, plus `bias`, which may be null. False if a sum is not finite. With n = 4, rounding errors spread over
  // the patch, so it is also false if one pixel's sums are kWinogradContrast times smaller than the mean.
  bool (*output)(Square from, Square to, int64_t count, const std::byte* bias);
  const Kernels* products = nullptr;  // whose tiles take the transformed weights, if they are wider than the given ones
};
inline constexpr int kWinogradContrast = 32;
// So many squares with some zeros, of about a thousand, are a mask. Fewer happen by chance.
inline constexpr int kWinogradMasked = 4;

struct Kernels {
  DType lhs_dtype, sum_dtype;  // of a tile's `a` and `c`
  int64_t item_size, sum_size;
  int64_t lanes, panel;  // columns of a vector, and of a whole panel
  int64_t step_depth;    // products that one step adds to each sum

  // By vectors - 1 and rows - 1. Those that share a Tile differ in their other arguments.
  void (*tile[kMostTileVectors][kTileRows])(const Tile&, int64_t first_row, const std::byte* prefetch);
  // Writes [depth, columns] elements as [depth / step_depth, width, step_depth], where width is `columns` rounded up
  // to whole vectors. The padding is zeros or repeats a column.
  void (*pack)(const std::byte* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
               std::byte* packed);
  void (*finish)(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns, const Epilogue&);
  // Only for float32, and a kind after Clamp: applies it in place.
  void (*activate)(std::byte* results, int64_t stride, int64_t rows, int64_t columns, const Activation&);
  void (*widen)(const std::byte* elements, int64_t count, double factor, std::byte* sums);

  // A vector of Sum times an unpacked matrix, whose stride in bytes is between columns and rows respectively.
  using VectorProduct = void (*)(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns,
                                 std::byte* sums);
  VectorProduct dot_columns, add_rows;
  // The same sums to the last bit, from one packed panel whose `stride` is that of its rows. Null if step_depth > 1.
  VectorProduct dot_panel, add_panel;
  void (*add_row)(const std::byte* elements, int64_t count, double factor,
                  std::byte* sums);  // sums += factor * elements

  // Writes the sum of the rows, added in their order. False if it met an index out of range.
  bool (*sum_rows)(const PickedRows&, std::byte* sums);
  // Of the rows of Sum numbered `which`, all `columns` long, writes each column's largest value and the number of its
  // row: the first of equals, or the last NaN, or `none` if none is above -infinity. `columns` is at least `lanes`.
  void (*largest_rows)(const std::byte* rows, const int64_t* which, int64_t count, int64_t columns, int64_t none,
                       std::byte* largest, int64_t* numbers);

  // One step of an online softmax down the columns of scores[keys, width], which become exponentials. Updates
  // each column's `maximum` and `total`, and rescales its partial results in out[depth, width].
  void (*softmax_columns)(std::byte* scores, int64_t keys, int64_t width, std::byte* maximum, std::byte* total,
                          std::byte* out, int64_t depth);
  // The same for a whole row at once. `scores` is padded with -infinity to a multiple of `panel`.
  void (*softmax_row)(std::byte* scores, int64_t keys, std::byte* maximum, std::byte* total);
  void (*depthwise)(const DepthwiseRow&);
  WinogradKernels winograd2, winograd4;  // by n; their functions may be null
};

// NOLINTEND(*-c-arrays)

struct IsaKernels {
  const char* name;
  Kernels float32, float64, bfloat16, float16;
  const Kernels* bfloat16_pairs;  // on AVX512-BF16's dot products, or null
  // As Kernels::dot_columns and Kernels::widen, for float32 sums and int8 elements.
  Kernels::VectorProduct dot_int8_columns;
  decltype(Kernels::widen) widen_int8;
  // Standard normal values from the next kNormalsAtOnce elements of an ops::RandomStream.
  void (*draw_normals)(uint64_t seed, uint64_t offset, double* values);
};

// exp_function() gives a function that takes and returns one vector of floats, of the instruction set's width.
namespace portable {
extern const IsaKernels kKernels;
const void* exp_function();
}  // namespace portable
namespace avx2 {
extern const IsaKernels kKernels;
const void* exp_function();
}  // namespace avx2
namespace avx512 {
extern const IsaKernels kKernels;
const void* exp_function();
}  // namespace avx512

// The best instruction set that the processor has and SLIMTENSOR_CPU_ISA allows.
const IsaKernels& isa();
// The name of the best one that it has, whatever is allowed.
const char* widest_isa();
// `even_depth`: every run of products has an even length, so bfloat16 can be multiplied in pairs.
const Kernels& kernels_for(DType dtype, bool even_depth = false);
// Bytes of one core's level 2 cache.
int64_t l2_cache_size();

}  // namespace slim::cpu
