#include "entries/reductions.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "core/views.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/reductions.h"
#include "entries/elementwise.h"
#include "entries/scan.h"

namespace slim::composite {
namespace {

// No dimensions mean all.
uint64_t chosen(const SlimTensor& self, std::optional<IntSpan> dims) {
  return dims && !dims->empty() ? ops::dim_set(*dims, self.dim()) : ~uint64_t{0};
}

// As cpu::reduce. Generated code does its own reductions but for rare dtypes, so a GPU takes the end of a scan.
SlimTensor reduced_on_its_device(cpu::Reduction reduction, const SlimTensor& input, uint64_t dims, bool keepdim) {
  if (input.device().is_cpu()) {
    return cpu::reduce(reduction, input, dims, keepdim);
  }
  Dims kept;
  Dims reduced;
  Dims sizes;
  int64_t length = 1;
  for (int64_t d = 0; d < input.dim(); ++d) {
    const bool goes = (dims >> d & 1) != 0;
    (goes ? reduced : kept).push_back(d);
    length *= goes ? input.size(d) : 1;
    if (keepdim || !goes) {
      sizes.push_back(goes ? 1 : input.size(d));
    }
  }
  require(reduction != cpu::Reduction::Max || length > 0, "there is nothing to choose from in ", input);
  SlimTensor out = empty(sizes, cpu::wide_dtype(input.dtype()), input.device());
  if (input.numel() == 0) {
    zero(out);
    return reduction == cpu::Reduction::Product ? add_scalar(DeviceType::CUDA, out, 1, 1) : out;
  }
  const SlimTensor lines = slim::reshape(slim::permute(input, ops::joined(kept, reduced)), Dims{-1, length});
  const SlimTensor running = reduction == cpu::Reduction::Max ? cummax(DeviceType::CUDA, lines, 1)[0]
                                                              : (reduction == cpu::Reduction::Sum ? cumsum : cumprod)(
                                                                    DeviceType::CUDA, lines, 1, out.dtype());
  copy(out, slim::reshape(slim::select(running, 1, -1), sizes));
  return out;
}

SlimTensor total(cpu::Reduction reduction, const SlimTensor& self, uint64_t dims, bool keepdim,
                 std::optional<DType> dtype) {
  const DType result = dtype.value_or(kind_of(self.dtype()) < DTypeKind::Float ? DType::Int64 : self.dtype());
  return to(reduced_on_its_device(reduction, to(self, result, self.device()), dims, keepdim), result, self.device());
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
  return to(div_scalar(on, sums, count), result, self.device());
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
  return to(reduced_on_its_device(cpu::Reduction::Max, self, chosen(self, dim), keepdim), self.dtype(), self.device());
}

SlimTensor logsumexp(DeviceType, const SlimTensor& self, IntSpan dim, bool keepdim) {
  return cpu::log_sum_exp(self, chosen(self, dim), keepdim);
}

}  // namespace slim::composite
