#include "entries/filling.h"

#include "composite/fill.h"
#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/shaping.h"
#include "cuda/ops/ops.h"

namespace slim::composite {

void fill(const SlimTensor& self, const SlimTensor& element) {
  require(element.numel() == 1, "a tensor is filled with one element, got ", element);
  const SlimTensor value = to(element, self.dtype(), kCpu);
  const auto is_zero = [](std::byte each) { return each == std::byte{0}; };
  if (self.is_dense() && std::all_of(value.bytes(), value.bytes() + value.item_size(), is_zero)) {
    zero(self);
  } else {
    copy(self, self.device().is_cpu() ? value : cuda::upload_element(value, self.device()));
  }
}

SlimTensor cat(DeviceType, const std::vector<SlimTensor>& tensors, int64_t dim) { return ops::cat(tensors, dim); }
void fill_scalar(DeviceType, const SlimTensor& self, Scalar value) {
  // libtorch lets a lone 16-bit float overflow to infinity, and refuses that for more elements or another dtype.
  const bool lone = self.numel() == 1 && (self.dtype() == DType::Float16 || self.dtype() == DType::BFloat16);
  fill(self, lone ? Scalar(value.real()).operand() : value.element(self.dtype()));
}

SlimTensor full(DeviceType on, IntSpan size, Scalar fill_value, const TensorOptions& options) {
  SlimTensor out = options.empty(size, fill_value.default_dtype());
  fill_scalar(on, out, fill_value);
  return out;
}

SlimTensor scalar_tensor(DeviceType on, Scalar s, const TensorOptions& options) {
  return full(on, {}, s, {options.dtype.value_or(DType::Float32), options.device, on});
}

SlimTensor new_empty(DeviceType, const SlimTensor& self, IntSpan size, const TensorOptions& options) {
  return options.empty(size, self.dtype(), self.device());
}

SlimTensor new_zeros(DeviceType on, const SlimTensor& self, IntSpan size, const TensorOptions& options) {
  SlimTensor out = new_empty(on, self, size, options);
  zero(out);
  return out;
}

}  // namespace slim::composite
