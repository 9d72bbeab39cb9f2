#include "entries/scan.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/shaping.h"
#include "cpu/ops/scan.h"
#include "cuda/ops/ops.h"

namespace slim::composite {

SlimTensor cumsum(DeviceType on, const SlimTensor& self, int64_t dim, std::optional<DType> dtype) {
  const ops::Scan op = ops::check_scan(self, dim, dtype);
  if (kind_of(op.dtype) == DTypeKind::Complex) {
    const SlimTensor parts = ops::view_as_real(to(self, op.dtype, self.device()));
    return ops::view_as_complex(self.dim() > 0 ? cumsum(on, parts, wrap_dim(dim, self.dim()), {}) : clone(parts));
  }
  return pick(on, cpu::cumsum, cuda::cumsum)(op);
}

SlimTensor cumprod(DeviceType, const SlimTensor& self, int64_t dim, std::optional<DType> dtype) {
  return cpu::cumprod(ops::check_scan(self, dim, dtype));
}

SlimTensor logcumsumexp(DeviceType, const SlimTensor& self, int64_t dim) {
  return cpu::logcumsumexp(ops::check_scan(self, dim, {}));
}

std::array<SlimTensor, 2> cummax(DeviceType on, const SlimTensor& self, int64_t dim) {
  return pick(on, cpu::running_extreme, cuda::running_extreme)(ops::check_scan(self, dim, {}), true);
}

std::array<SlimTensor, 2> cummin(DeviceType on, const SlimTensor& self, int64_t dim) {
  return pick(on, cpu::running_extreme, cuda::running_extreme)(ops::check_scan(self, dim, {}), false);
}

SlimTensor nonzero(DeviceType on, const SlimTensor& self) { return pick(on, cpu::nonzero, cuda::nonzero)(self); }

SlimTensor nonzero_static(DeviceType on, const SlimTensor& self, int64_t size, int64_t fill_value) {
  return pick(on, cpu::nonzero_static, cuda::nonzero_static)(self, size, fill_value);
}

SlimTensor repeat_interleave_tensor(DeviceType on, const SlimTensor& repeats, std::optional<int64_t> output_size) {
  ops::require_index_vector(repeats, "repeats");
  return pick(on, cpu::repeat_interleave, cuda::repeat_interleave)(repeats, output_size);
}

}  // namespace slim::composite
