// The arguments of matrix products, plain, quantized, scaled or grouped, checked, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// out = alpha * (a × b) + beta * addend. All have one dtype, and are all matrices or all batches of matrices.
struct Matmul {
  const SlimTensor& out;
  const SlimTensor& a;
  const SlimTensor& b;
  SlimTensor addend;  // expanded to out's sizes; undefined if there is none or beta is 0, when NaNs in it are ignored
  double beta, alpha;

  // Whether writing `out` could change an operand before it is read. An addend that is `out` itself is safe.
  bool output_overlaps() const;
};

// `rank` is 2, or 3 for batches. `out` must have the product's sizes already.
Matmul check_matmul(int64_t rank, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                    const SlimTensor* addend = nullptr, double beta = 0, double alpha = 1);

// Checks that `out` can take a × b in that dtype.
void check_product(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b, DType dtype);
// int8 or uint8, times int8, into int32.
void check_int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b);

// out = (a × b) * a_scales * b_scales + bias, summed in float32. Those three have out's sizes, or are undefined.
struct ScaledProduct {
  SlimTensor out, a, b;
  SlimTensor a_scales, b_scales;  // float32 if `a` has 8 bits
  SlimTensor bias;
};

// Of 8-bit floats, with one scale for each factor, or for each of a's rows and b's columns.
ScaledProduct check_scaled_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                              const SlimTensor& a_scales, const SlimTensor& b_scales, const SlimTensor* bias,
                              const SlimTensor* out_scale, DType dtype);
// input[rows, in] × the int8 weight[out, in] transposed, with each column times its scale. There is no `out` yet.
ScaledProduct check_int8_weight_mm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& scales);

// input × a transposed weight of 4-bit codes, each of which stands for (code - 8) * scale + zero in bfloat16.
//
// The words are [columns / 8, steps, 32, words of a step], and each holds 8 of the 32 codes that a column has from
// some depth d = 32 * (its number among the steps' words). Of the 32, number 4 * c + t belongs to column c of the 8.
// Its nibble i, from the lowest, is at depth d + 2 * t + 8 * (i % 4) + i / 4. That is the tensor cores' order.
struct Int4Product {
  static constexpr int64_t kWordDepth = 32;
  SlimTensor input;   // bfloat16[rows, depth]; all are contiguous
  SlimTensor words;   // int32
  SlimTensor scales;  // bfloat16[depth / group, columns, 2]: a scale and a zero
  int64_t group;
  SlimTensor out;  // new, for the device to fill
};

Int4Product check_int4_mm(const SlimTensor& input, const SlimTensor& words, int64_t group, const SlimTensor& scales);

// A product for each group. `ends` has where each group stops along the ragged dimension; the kernel checks that they
// rise. Rows after the last group are zeros.
struct GroupedProduct {
  enum Ragged : uint8_t {
    None,   // all three are batches
    Rows,   // a[rows, depth] × b[groups, depth, columns] into out[rows, columns]
    Depth,  // a[rows, depth] × b[depth, columns] into out[groups, rows, columns]
  };
  Ragged ragged;
  SlimTensor a, b, ends;  // the ends are contiguous int32
  SlimTensor out;         // for the device to fill
  SlimTensor result;      // `out` as the caller sees it: ragged columns are the ragged rows of the transposes
  // For 8-bit floats: float32[groups, rows] and [groups, columns]. Ragged rows have [1, rows].
  SlimTensor a_scales{}, b_scales{};
};

GroupedProduct check_grouped_mm(const SlimTensor& a, const SlimTensor& b, const SlimTensor* ends,
                                const SlimTensor* bias, std::optional<DType> dtype);
GroupedProduct check_scaled_grouped_mm(const SlimTensor& a, const SlimTensor& b, const SlimTensor& a_scales,
                                       const SlimTensor& b_scales, const SlimTensor* ends, const SlimTensor* bias,
                                       const SlimTensor* out_scale, std::optional<DType> dtype);

}  // namespace slim::ops
