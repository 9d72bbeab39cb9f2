// The blocked, threaded matrix product under mm, bmm and convolution.
#pragma once

#include <functional>

#include "core/tensor.h"
#include "cpu/backends.h"

namespace slim::cpu {

// The left operand, read in place. Its rows are the points of a grid, and each is made of segments: a matrix
// has a grid of one axis and one segment, and a convolution has its output pixels and its kernel's taps.
// Strides and offsets are in bytes.
struct GemmRows {
  const std::byte* data;  // of Backend::lhs_dtype
  int64_t batch_stride;
  Dims sizes, strides;
  IntSpan segments;
  int64_t segment_length;  // in elements
};

// The right operand: [batches, depth, columns] with any strides, or the same already packed.
struct GemmColumns {
  const std::byte* data;
  int64_t batches, depth, columns;
  int64_t batch_stride, depth_stride, column_stride;  // in bytes
  bool packed = false;
  bool weight = false;    // cut into the blocks and slices of a packed one, which fix the order of the sums
  StorageRef owner = {};  // of packed data

  // `matrices` has rank 2 or 3, and outlives the result.
  static GemmColumns of(const SlimTensor& matrices);
  // The packed copy that is kept with a constant `weight`. Only the first call asks `arrange` for the weight as
  // [batches, depth, count], from a first column on. That must follow from the view `weight` alone.
  static GemmColumns packed_once(const Backend& backend, const SlimTensor& weight, int64_t batches, int64_t depth,
                                 int64_t columns,
                                 const std::function<SlimTensor(int64_t first, int64_t count)>& arrange);
  // These two are for the constant `matrices`, and leave it as of() gives it unless it has a packed copy. The first
  // makes one if that repays: with `rows` rows on the left, and later uses.
  static GemmColumns for_rows(const Backend& backend, const SlimTensor& matrices, int64_t rows);
  static GemmColumns for_one_row(const Backend& backend, const SlimTensor& matrices);
};

// The fusion for the results that start `offset` bytes further on.
inline Fusion advanced(Fusion fusion, int64_t offset) {
  fusion.residual = fusion.residual != nullptr ? fusion.residual + offset : nullptr;
  return fusion;
}

// A block of a product's sums, with a row stride in bytes.
struct Sums {
  const std::byte* data;
  int64_t stride;
  int64_t batch, row, rows, column, columns;
};

// Where the results go. Their columns, and those of the addend, are adjacent in memory.
struct GemmOutput {
  using Take = std::function<void(const Sums&)>;
  Epilogue epilogue;
  int64_t batch_stride, addend_batch_stride;  // in bytes
  const Take* take = nullptr;  // if there is one, gemm() calls it from any thread in place of the epilogue

  // The epilogue for the block that starts at this element.
  Epilogue at(int64_t batch, int64_t row, int64_t column_bytes) const;
};

// While it lives, this thread takes subnormal floats for 0, if it is `wanted`. Intel's processors multiply them about a
// hundred times slower, and weights decay to them. It is for products with a model's weights, and for convolutions.
class WithoutSubnormals {
 public:
#ifdef __x86_64__
  explicit WithoutSubnormals(bool wanted) { __builtin_ia32_ldmxcsr(before_ | (wanted ? kFlush : 0)); }
  ~WithoutSubnormals() { __builtin_ia32_ldmxcsr(before_); }
  WithoutSubnormals(const WithoutSubnormals&) = delete;
  WithoutSubnormals& operator=(const WithoutSubnormals&) = delete;

 private:
  static constexpr unsigned kFlush = 0x8040;  // results and operands
  unsigned before_ = __builtin_ia32_stmxcsr();
#else
  explicit WithoutSubnormals(bool /*wanted*/) {}
#endif
};

// There is at least one batch, row, column and product. The output overlaps neither operand.
void gemm(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out);

// The same for one row of Backend::sum_dtype per batch, at the speed of reading `b` once. Either its rows or
// its columns are dense, or were before it was packed.
void gemv(const Backend& backend, const std::byte* a, int64_t a_batch_stride, const GemmColumns& b,
          const GemmOutput& out);

}  // namespace slim::cpu
