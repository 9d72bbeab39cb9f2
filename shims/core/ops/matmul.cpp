#include "core/ops/matmul.h"

#include "core/views.h"

namespace slim::ops {

bool Matmul::output_overlaps() const {
  return may_overlap(out, a) || may_overlap(out, b) ||
         (addend.defined() && may_overlap(out, addend) &&
          (addend.bytes() != out.bytes() || addend.strides() != out.strides()));
}

Matmul check_matmul(int64_t rank, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                    const SlimTensor* addend, double beta, double alpha) {
  require(a.dim() == rank && b.dim() == rank, "expected two operands of rank ", rank, ", got ", a, " and ", b);
  require(a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0)), "cannot multiply ", a, " by ", b);
  require(a.dtype() == b.dtype(), "the operands differ in dtype: ", a, " and ", b);
  Dims sizes = a.sizes();
  sizes.back() = b.size(-1);
  require(out.sizes() == sizes && out.dtype() == a.dtype(), "the output must be ", a.dtype(), sizes, ", got ", out);
  require_writable(out);
  Matmul op{out, a, b, {}, beta, alpha};
  if (addend != nullptr) {
    require(addend->dtype() == a.dtype(), "the addend must have dtype ", a.dtype(), ", got ", *addend);
    SlimTensor expanded = expand(*addend, sizes);
    if (beta != 0) {
      op.addend = std::move(expanded);
    }
  }
  return op;
}

}  // namespace slim::ops
