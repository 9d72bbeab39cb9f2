#include "entries/sort.h"

#include "cpu/ops/sort.h"
#include "cuda/ops/ops.h"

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

std::array<SlimTensor, 2> kthvalue(DeviceType, const SlimTensor& self, int64_t k, int64_t dim, bool keepdim) {
  return cpu::kthvalue(self, k, dim, keepdim);
}

SlimTensor searchsorted_tensor(DeviceType, const SlimTensor& sorted_sequence, const SlimTensor& self, bool out_int32,
                               bool right, std::optional<std::string_view> side, const SlimTensor* sorter) {
  const std::string_view name = side.value_or(right ? "right" : "left");
  require(name == "right" || (name == "left" && !right), "side must be left or right, and agree with `right`; got ",
          name);
  return cpu::searchsorted(sorted_sequence, self, name == "right", sorter, out_int32 ? DType::Int32 : DType::Int64);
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

}  // namespace slim::composite
