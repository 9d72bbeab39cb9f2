#include "entries/lu.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "cpu/ops/lu.h"
#include "cpu/ops/operands.h"
#include "entries/aliases.h"
#include "entries/elementwise.h"
#include "entries/reductions.h"

namespace slim::composite {
namespace {

constexpr DeviceType kOn = DeviceType::CPU;
constexpr std::array<int64_t, 1> kLast{-1};

SlimTensor column_major(const SlimTensor& matrices, DType dtype) {
  const SlimTensor flipped = transpose(matrices, -1, -2);
  return transpose(copy_as(flipped, contiguous_strides(flipped.sizes()), dtype, kCpu), -1, -2);
}

SlimTensor adjoint_of(const SlimTensor& matrices) { return conj(kOn, transpose(matrices, -1, -2)); }

void require_square(const SlimTensor& matrices) {
  require(matrices.dim() >= 2 && matrices.size(-1) == matrices.size(-2), "expected square matrices, got ", matrices);
  require(kind_of(matrices.dtype()) >= DTypeKind::Float, "expected floats or complex numbers, got ", matrices);
}

// The factors stay in the wide dtype until they are given out.
struct Lu {
  explicit Lu(const SlimTensor& matrices) : dtype(matrices.dtype()) {
    require_square(matrices);
    factors = column_major(matrices, cpu::wide_dtype(dtype));
    pivots = empty(ops::leading_sizes(matrices, 1), DType::Int32);
    cpu::lu_factor(factors, pivots);
  }

  SlimTensor pivot_values() const { return diagonal(kOn, factors, 0, -2, -1); }
  SlimTensor narrowed() const { return to(factors, dtype, kCpu); }

  // The product of values that go with the pivots, with the sign of the exchanges.
  SlimTensor signed_product(const SlimTensor& values) const {
    const SlimTensor signs = cpu::lu_signs(pivots);
    return contiguous(to(mul_tensor(kOn, prod_dim_int(kOn, values, -1, false, {}), signs), dtype, kCpu));
  }

  DType dtype;
  SlimTensor factors, pivots;
};

// The gradients of a determinant take the factors of a real, contiguous matrix to be those of its transpose.
Lu factor_for_determinant(const SlimTensor& a) {
  require_square(a);
  return Lu(a.is_contiguous() && !ops::is_complex(a) ? transpose(a, -1, -2) : a);
}

SlimTensor solved(const SlimTensor& factors, const SlimTensor& pivots, const SlimTensor& b, bool left, bool adjoint) {
  require(b.dim() >= 2 && b.size(left ? -2 : -1) == factors.size(-1), "cannot solve for ", b, " with ", factors);
  if (!left) {  // XA = B is AᴴXᴴ = Bᴴ
    return adjoint_of(solved(factors, pivots, adjoint_of(b), true, !adjoint));
  }
  const Dims batch = ops::broadcast_sizes(ops::leading_sizes(factors, 2), ops::leading_sizes(b, 2));
  const auto spread = [&](const SlimTensor& tensor, size_t own) {
    return slim::expand(tensor, ops::joined(batch, IntSpan(tensor.sizes()).last(own)));
  };
  const SlimTensor x = column_major(spread(b, 2), cpu::wide_dtype(b.dtype()));
  cpu::lu_solve(column_major(spread(factors, 2), x.dtype()), contiguous(spread(pivots, 1)), x, adjoint);
  return to(x, b.dtype(), kCpu);
}

SlimTensor checked_info(const Lu& lu, bool check, std::string_view name) {
  SlimTensor info = cpu::lu_first_zeros(lu.pivot_values());
  if (check) {
    linalg_check_errors(kOn, info, name, false);
  }
  return info;
}

}  // namespace

std::array<SlimTensor, 3> linalg_det(DeviceType, const SlimTensor& A) {
  const Lu lu = factor_for_determinant(A);
  return {lu.signed_product(lu.pivot_values()), lu.narrowed(), lu.pivots};
}

std::array<SlimTensor, 4> linalg_slogdet(DeviceType on, const SlimTensor& A) {
  const Lu lu = factor_for_determinant(A);
  const SlimTensor logs = sum_dim_intlist(on, log(on, abs(on, lu.pivot_values())), kLast, false, {});
  return {lu.signed_product(sgn(on, lu.pivot_values())), to(logs, ops::real_dtype(A.dtype()), kCpu), lu.narrowed(),
          lu.pivots};
}

std::array<SlimTensor, 2> linalg_inv_ex(DeviceType on, const SlimTensor& A, bool check_errors) {
  const Lu lu(A);
  const SlimTensor identity = empty({A.size(-1), A.size(-1)}, A.dtype());
  zero(identity);
  copy(diagonal(on, identity, 0, 0, 1), Scalar(1).operand());
  return {solved(lu.factors, lu.pivots, identity, true, false), checked_info(lu, check_errors, "linalg.inv_ex")};
}

std::array<SlimTensor, 4> linalg_solve_ex(DeviceType, const SlimTensor& A, const SlimTensor& B, bool left,
                                          bool check_errors) {
  const Lu lu(A);
  const bool vectors = B.dim() == 1 || B.sizes() == ops::leading_sizes(A, 1);
  require(A.dtype() == B.dtype() && (left || !vectors), "cannot solve for ", B, " with ", A);
  const SlimTensor x = solved(lu.factors, lu.pivots, vectors ? slim::unsqueeze(B, -1) : B, left, false);
  return {vectors ? select(x, -1, 0) : x, lu.narrowed(), lu.pivots, checked_info(lu, check_errors, "linalg.solve_ex")};
}

SlimTensor linalg_lu_solve(DeviceType, const SlimTensor& LU, const SlimTensor& pivots, const SlimTensor& B, bool left,
                           bool adjoint) {
  require_square(LU);
  require(pivots.dtype() == DType::Int32 && pivots.sizes() == ops::leading_sizes(LU, 1) && B.dtype() == LU.dtype(),
          "the factors ", LU, ", the pivots ", pivots, " and ", B, " do not go together");
  return solved(LU, pivots, B, left, adjoint);
}

void linalg_check_errors(DeviceType, const SlimTensor& info, std::string_view api_name, bool /*is_matrix*/) {
  const SlimTensor codes = contiguous(to(info, DType::Int32, kCpu));
  const std::span all(codes.data<int32_t>(), codes.numel());
  if (const auto failed = std::ranges::find_if(all, std::identity()); failed != all.end()) {
    fail(ErrorKind::Run, api_name, ": ",
         info.dim() > 0 ? concat("matrix ", failed - all.begin(), " of the batch") : "the matrix", " is ",
         api_name.find("cholesky") != std::string_view::npos ? "not positive definite" : "singular");
  }
}

}  // namespace slim::composite
