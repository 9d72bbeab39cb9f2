#include "entries/sort.h"

#include "core/copy.h"
#include "core/views.h"
#include "cpu/ops/sort.h"
#include "cuda/ops/ops.h"
#include "entries/copies.h"

namespace slim::composite {

std::array<SlimTensor, 2> sort(DeviceType on, const SlimTensor& self, int64_t dim, bool descending) {
  return pick(on, cpu::sort, cuda::sort)(ops::check_sort(self, dim, descending));
}

std::array<SlimTensor, 2> sort_stable(DeviceType on, const SlimTensor& self, std::optional<bool>, int64_t dim,
                                      bool descending) {
  return sort(on, self, dim, descending);
}

std::array<SlimTensor, 2> topk(DeviceType on, const SlimTensor& self, int64_t k, int64_t dim, bool largest, bool) {
  return pick(on, cpu::sort, cuda::sort)(ops::check_topk(self, k, dim, largest));
}

std::array<SlimTensor, 2> kthvalue(DeviceType on, const SlimTensor& self, int64_t k, int64_t dim, bool keepdim) {
  require(k >= 1, "k counts from 1, got ", k);
  std::array<SlimTensor, 2> results = topk(on, self, k, dim, false, true);
  for (SlimTensor& result : results) {
    if (self.dim() > 0) {
      result = slim::contiguous(keepdim ? slim::narrow(result, dim, k - 1, 1) : slim::select(result, dim, k - 1));
    }
  }
  return results;
}

SlimTensor searchsorted_tensor(DeviceType on, const SlimTensor& sorted_sequence, const SlimTensor& self, bool out_int32,
                               bool right, std::optional<std::string_view> side, const SlimTensor* sorter) {
  const std::string_view name = side.value_or(right ? "right" : "left");
  require(name == "right" || (name == "left" && !right), "side must be left or right, and agree with `right`; got ",
          name);
  const IntSpan sizes = self.sizes();
  require(sorted_sequence.dim() == 1 || (sorted_sequence.dim() > 1 && self.dim() == sorted_sequence.dim() &&
                                         std::equal(sizes.begin(), sizes.end() - 1, sorted_sequence.sizes().begin())),
          "cannot search ", sorted_sequence, " for ", self, ": all sizes but the last must agree");
  SlimTensor sorted = sorted_sequence;
  if (sorter != nullptr) {
    require(sorter->dtype() == DType::Int64 && sorter->sizes() == sorted.sizes(), "the sorter must be int64",
            sorted.sizes(), ", got ", *sorter);
    sorted = gather(on, sorted, -1, *sorter, false);
  }
  const DType dtype = ops::result_dtype(sorted, self);
  require(kind_of(dtype) <= DTypeKind::Float, "values of ", dtype, " have no order");
  const bool uploads = self.dim() == 0 && self.device().is_cpu() && on != DeviceType::CPU;
  const SlimTensor values = to(self, dtype, self.device());
  return pick(on, cpu::searchsorted, cuda::searchsorted)(
      to(sorted, dtype, sorted.device()), uploads ? cuda::upload_element(values, sorted.device()) : values,
      name == "right", out_int32 ? DType::Int32 : DType::Int64);
}

SlimTensor searchsorted_scalar(DeviceType on, const SlimTensor& sorted_sequence, Scalar self, bool out_int32,
                               bool right, std::optional<std::string_view> side, const SlimTensor* sorter) {
  return searchsorted_tensor(on, sorted_sequence, self.operand(), out_int32, right, side, sorter);
}

SlimTensor bucketize_tensor(DeviceType on, const SlimTensor& self, const SlimTensor& boundaries, bool out_int32,
                            bool right) {
  require(boundaries.dim() == 1, "the boundaries must be a vector, got ", boundaries);
  return searchsorted_tensor(on, boundaries, self, out_int32, right, {}, nullptr);
}

// With no range it takes that of the values, for which it waits.
SlimTensor histc(DeviceType on, const SlimTensor& self, int64_t bins, Scalar min, Scalar max) {
  require(bins > 0 && kind_of(self.dtype()) <= DTypeKind::Float, "cannot count ", self, " in ", bins, " bins");
  const auto extreme = [&](bool largest) {
    const SlimTensor found = topk(on, slim::reshape(self, Dims{-1}), 1, 0, largest, true)[0];
    return *to(found, DType::Float64, kCpu).data<double>();
  };
  const bool from_values = min.real() == max.real() && self.numel() > 0;
  const double low = from_values ? extreme(false) : min.real();
  const double high = from_values ? extreme(true) : max.real();
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail(ErrorKind::Run, "a histogram cannot range from ", low, " to ", high);
  }
  const auto edge = [&](double value) {
    return kind_of(self.dtype()) == DTypeKind::Float ? ops::rounded(value, self.dtype()) : std::trunc(value);
  };
  const double margin = low == high ? 1 : 0;
  const SlimTensor counts = empty({bins}, DType::Int64, self.device());
  zero(counts);
  pick(on, cpu::count_in_bins, cuda::count_in_bins)(counts, self,
                                                    {edge(low - margin), edge(high + margin), bins, self.dtype()});
  return to(counts, self.dtype(), self.device());
}

}  // namespace slim::composite
