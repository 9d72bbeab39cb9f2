// The vector loops under the CPU operators, but for products (cpu/backends.h), as a table per instruction set and
// element type.
//
// cpu/isa/ is compiled once per instruction set and includes this header, so it defines no function: the linker
// could pick an AVX-512 copy of one for every caller. "Sum" below is double for float64 and float for the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype_table.h"

namespace slim::cpu {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kNormalsAtOnce = 64;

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

// A whole line of such outputs in float32, with no groups or residual. Each tap is now the first of a line of the
// filter, and its input that line's first pixel. Taps along a line are neighbours, and at most half of them are
// padding.
struct DepthwiseLine {
  DepthwiseRow row;
  int64_t width, step;      // of the filter
  int64_t padding, inputs;  // pixels before a line, and in it
  bool far;                 // the lines are unlikely to be in the level 2 cache
};

// The rows of a table that `count` indices pick, but for those equal to `padding`. The stride is in bytes.
struct PickedRows {
  const std::byte* table;
  int64_t stride, rows, columns, padding;
  const int64_t* indices = nullptr;
  int64_t count = 0;
  int64_t ahead = 0;  // more indices follow, for prefetching
};

// How exact sums become a quantized operator's results, for a block of rows and columns:
//   activation((sum + offsets[j]) * scales[j] + bias[j] + (residual - residual_zero) * residual_scale)
// An integer result is then divided by its scale, and has its zero point added.
struct Requantize {
  const int32_t* offsets;
  const float *scales, *bias;  // these three are readable to a whole vector beyond their end
  bool float_sums;             // the sums are float32, and have no offsets
  Activation activation;
  const std::byte* residual;  // or null
  int64_t residual_stride;
  DType residual_dtype;  // uint8, int8, float32 or bfloat16, as the result's
  float residual_scale, residual_zero;
  std::byte* out;
  int64_t out_stride;
  DType out_dtype;
  float inverse_scale, zero;
};

struct PagedBlock;

struct Kernels {
  DType sum_dtype;
  int64_t item_size, sum_size;
  int64_t lanes;  // of a vector of Sum

  void (*finish)(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns, const Epilogue&);
  void (*widen)(const std::byte* elements, int64_t count, double factor, std::byte* sums);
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
  // The same for a whole row at once. `scores` is padded with -infinity to a multiple of `lanes`.
  void (*softmax_row)(std::byte* scores, int64_t keys, std::byte* maximum, std::byte* total);
  void (*attend_pages)(const PagedBlock&);  // not for float64
  void (*depthwise)(const DepthwiseRow&);
};

struct IsaKernels {
  const char* name;
  Kernels float32, float64, bfloat16, float16;
  decltype(Kernels::widen) widen_int8;  // to float32
  void (*requantize)(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns, const Requantize&);
  // Returns false, and does nothing, if it has no loop for those sizes.
  bool (*depthwise_line)(const DepthwiseLine&);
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
const Kernels& kernels_for(DType dtype);
// Bytes of one core's level 2 cache.
int64_t l2_cache_size();

}  // namespace slim::cpu
