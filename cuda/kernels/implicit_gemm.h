// The parameters and the tilings of the kernel for convolutions and for the products that cuBLAS lacks.
#pragma once

#include "core/dtype_table.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

enum class Arithmetic : uint8_t {
  Half,       // 16-bit floats on the tensor cores
  Widening,   // the same, with a weight of 8 bits that is widened in registers
  Tf32,       // float32, rounded for the tensor cores
  ThreeTf32,  // float32 in two parts each, which keeps its digits
  Plain32,    // no tensor cores
  Plain64,
};

// Narrow tiles load 4 bytes at a time, or one float64, and so take any channels. The others load 16.
enum class TileKind : uint8_t { Large, Small, Flat, Narrow };

// A block has four warps, two along each side of its tile.
struct GemmTiling {
  static constexpr int kBlock = 128;
  int rows, columns, depth, stages, shared_bytes;

  static constexpr GemmTiling of(Arithmetic arithmetic, TileKind kind) {
    const int depth = arithmetic == Arithmetic::Half || arithmetic == Arithmetic::Widening ? 32 : 16;  // 64 bytes
    if (arithmetic == Arithmetic::Plain32 || arithmetic == Arithmetic::Plain64) {
      return {64, 64, 8, 3, 32 << 10};
    }
    if (kind == TileKind::Small || kind == TileKind::Flat) {
      return {kind == TileKind::Small ? 64 : 32, 64, 2 * depth, 3, (kind == TileKind::Small ? 48 : 36) << 10};
    }
    if (arithmetic == Arithmetic::Widening) {
      return {128, 128, 64, 3, 72 << 10};
    }
    // Three products need a second set of sums, and narrow loads more addresses.
    if (arithmetic == Arithmetic::ThreeTf32) {
      return {64, kind == TileKind::Large ? 128 : 64, depth, 4, 48 << 10};
    }
    return kind == TileKind::Large ? GemmTiling{128, 128, depth, 4, 64 << 10}
                                   : GemmTiling{4 * depth, 64, depth, 4, 48 << 10};
  }
};

// out = (a × b) * a_scales * b_scales + bias, in each group. A row is a position in an image, and the sum runs over
// the taps of a window and, within each, the channels. A plain matrix is images of one position.
//
// The grid is [tiles of rows * tiles of columns, splits of the sum].
struct GemmParameters {
  static constexpr int kFinishRows = 8, kFinishColumns = 64;  // the tile of the kernel that adds the splits up
  struct Operand {
    void* data;  // null for a scale or a bias that is not there
    int64_t group_stride;
    int64_t outer_stride;  // between images, or for b and its vectors between columns, or for a's scales between rows
    int64_t inner_stride;  // between channels, or for `out` between columns
    DType dtype;
  };
  // Tap t of position p reads the input at origin + p * stride + t * dilation, and is zero outside it.
  struct Axis {
    Divisor positions, taps;
    int32_t inputs, origin, stride, dilation;
    int64_t a_stride, b_stride, out_stride;
  };
  Operand a, b, out, a_scales, b_scales, bias;
  Axis axes[3];
  Divisor channels, column_tiles, row_tiles;
  const int32_t* ends;  // or null. Where each group stops along the rows, or along the sum
  bool ragged_rows;
  bool out_in_fours;  // four columns are adjacent and aligned
  int32_t groups, rows, columns, depth;
  int32_t splits, split_depth;
  float* parts;  // [splits, groups, rows, columns]: what the splits leave for that kernel
};

}  // namespace slim::cuda
