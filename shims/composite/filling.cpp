#include "entries/filling.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/shaping.h"

namespace slim::composite {

SlimTensor cat(DeviceType, const std::vector<SlimTensor>& tensors, int64_t dim) { return ops::cat(tensors, dim); }
void fill_scalar(DeviceType, const SlimTensor& self, Scalar value) {
  // libtorch lets a lone 16-bit float overflow to infinity, and refuses that for more elements or another dtype.
  const bool lone = self.numel() == 1 && (self.dtype() == DType::Float16 || self.dtype() == DType::BFloat16);
  copy(self, lone ? to(Scalar(value.real()).operand(), self.dtype(), self.device())
                  : value.element(self.dtype(), self.device()));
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
