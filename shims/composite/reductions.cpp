#include "entries/reductions.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/reductions.h"
#include "entries/elementwise.h"

namespace slim::composite {
namespace {

// No dimensions mean all.
uint64_t chosen(const SlimTensor& self, std::optional<IntSpan> dims) {
  return dims && !dims->empty() ? ops::dim_set(*dims, self.dim()) : ~uint64_t{0};
}

SlimTensor total(cpu::Reduction reduction, const SlimTensor& self, uint64_t dims, bool keepdim,
                 std::optional<DType> dtype) {
  const DType result = dtype.value_or(kind_of(self.dtype()) < DTypeKind::Float ? DType::Int64 : self.dtype());
  return to(cpu::reduce(reduction, to(self, result, kCpu), dims, keepdim), result, kCpu);
}

}  // namespace

SlimTensor sum_dim_intlist(DeviceType, const SlimTensor& self, std::optional<IntSpan> dim, bool keepdim,
                           std::optional<DType> dtype) {
  return total(cpu::Reduction::Sum, self, chosen(self, dim), keepdim, dtype);
}

SlimTensor sum(DeviceType on, const SlimTensor& self, std::optional<DType> dtype) {
  return sum_dim_intlist(on, self, {}, false, dtype);
}

void sum_intlist_out(DeviceType on, const SlimTensor& self, std::optional<IntSpan> dim, bool keepdim,
                     std::optional<DType> dtype, const SlimTensor& out) {
  const SlimTensor sums = sum_dim_intlist(on, self, dim, keepdim, dtype.value_or(out.dtype()));
  require(out.sizes() == sums.sizes() && out.dtype() == sums.dtype(), "expected ", sums, " as the output, got ", out);
  copy(out, sums);
}

SlimTensor mean_dim(DeviceType on, const SlimTensor& self, std::optional<IntSpan> dim, bool keepdim,
                    std::optional<DType> dtype) {
  const DType result = dtype.value_or(self.dtype());
  require(kind_of(result) >= DTypeKind::Float, "a mean cannot be of ", result);
  const SlimTensor sums = sum_dim_intlist(on, self, dim, keepdim, cpu::wide_dtype(result));
  const int64_t count = self.numel() / std::max<int64_t>(sums.numel(), 1);
  return to(div_scalar(on, sums, count), result, kCpu);
}

SlimTensor mean(DeviceType on, const SlimTensor& self, std::optional<DType> dtype) {
  return mean_dim(on, self, {}, false, dtype);
}

SlimTensor prod(DeviceType, const SlimTensor& self, std::optional<DType> dtype) {
  return total(cpu::Reduction::Product, self, chosen(self, {}), false, dtype);
}

SlimTensor prod_dim_int(DeviceType, const SlimTensor& self, int64_t dim, bool keepdim, std::optional<DType> dtype) {
  return total(cpu::Reduction::Product, self, chosen(self, IntSpan(&dim, 1)), keepdim, dtype);
}

SlimTensor amax(DeviceType, const SlimTensor& self, IntSpan dim, bool keepdim) {
  return to(cpu::reduce(cpu::Reduction::Max, self, chosen(self, dim), keepdim), self.dtype(), kCpu);
}

}  // namespace slim::composite
