// The vector loops of products with small weights. As cpu/kernels.h, it defines no function.
#pragma once

#include "core/compact_format.h"
#include "cpu/kernels.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu {

// sums = a × b, for a few rows and panels and the whole depth. Strides are in bytes.
struct CompactTile {
  const std::byte* a;  // as prepare() writes it
  int64_t a_stride;
  const std::byte* b;
  int64_t panels, blocks;  // with fewer panels than the tile has, it repeats the last
  std::byte* sums;         // of float32, with room for all that the tile has
  int64_t sums_stride;
  const std::byte* prefetch;  // memory that a later tile needs
  int64_t prefetch_lines;     // for each block
};

struct CompactKernels {
  int64_t row_block_bytes;  // of the part of a row of `a` that meets a block of `b`
  int64_t tile_rows, tile_panels;
  void (*tile[kTileRows])(const CompactTile&);  // by rows - 1
  // Brings a row of float32 into the form that tiles read.
  void (*prepare)(const std::byte* values, int64_t depth, std::byte* row);
  // Rounds [kBlockDepth, kBlockColumns] of float32 into a block. Null for Int4Affine.
  void (*pack)(const std::byte* values, std::byte* block);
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

struct FloatRange {
  float low, high;
};

struct IntegerKernels {
  CompactKernels compact[kCompactFormats];
  // Of int8 weights, with int32 sums. Only the tiles, pack() and perhaps winograd2 are there, and tiles fuse nothing.
  // The left operand is int8 on AArch64. On x86 it is uint8 where one instruction adds four products, and elsewhere
  // int16, in which pairs of them cannot saturate.
  Kernels exact;
  Kernels::VectorProduct dot_bytes;  // as Kernels::dot_columns, from int8 to int32
  void (*requantize)(const std::byte* sums, int64_t sums_stride, int64_t rows, int64_t columns, const Requantize&);
  // Of the values and 0. `high` is NaN unless all are finite.
  FloatRange (*range)(const float* values, int64_t count);
};

// The second of each pair needs VNNI.
namespace portable {
extern const IntegerKernels kIntegerKernels;
}  // namespace portable
namespace dotprod {
extern const IntegerKernels kIntegerKernels;
}  // namespace dotprod
namespace avx2 {
extern const IntegerKernels kIntegerKernels, kVnniKernels;
}  // namespace avx2
namespace avx512 {
extern const IntegerKernels kIntegerKernels, kVnniKernels;
}  // namespace avx512

// Those of isa(), with VNNI if the processor has it and SLIMTENSOR_CPU_VNNI is not 0.
const IntegerKernels& integer_kernels();

}  // namespace slim::cpu
// NOLINTEND(*-c-arrays)
