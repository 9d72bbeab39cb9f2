#include "entries/scan.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "core/ops/shaping.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/scan.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

// The values, and for extremes their positions.
std::array<SlimTensor, 2> rare_scan(DeviceType on, const ops::Scan& op, ops::Running running) {
  const bool chooses = running == ops::Running::Largest || running == ops::Running::Smallest;
  require(!chooses || !ops::is_complex(op.input), "complex numbers have no order");
  const Device device = op.input.device();
  const SlimTensor values =
      copy_as(to(op.input, op.dtype, device), contiguous_strides(op.input.sizes()), cpu::wide_dtype(op.dtype), device);
  const SlimTensor indices = chooses ? empty(values.sizes(), DType::Int64, device) : SlimTensor();
  if (values.numel() != 0) {
    pick(on, cpu::scan_in_place, cuda::scan_in_place)(op, running, values, indices);
  }
  return {to(values, chooses ? op.input.dtype() : op.dtype, device), indices};
}

}  // namespace

SlimTensor cumsum(DeviceType on, const SlimTensor& self, int64_t dim, std::optional<DType> dtype) {
  const ops::Scan op = ops::check_scan(self, dim, dtype);
  if (kind_of(op.dtype) == DTypeKind::Complex) {
    const SlimTensor parts = ops::view_as_real(to(self, op.dtype, self.device()));
    return ops::view_as_complex(self.dim() > 0 ? cumsum(on, parts, wrap_dim(dim, self.dim()), {}) : clone(parts));
  }
  return pick(on, cpu::cumsum, cuda::cumsum)(op);
}

SlimTensor cumprod(DeviceType on, const SlimTensor& self, int64_t dim, std::optional<DType> dtype) {
  return rare_scan(on, ops::check_scan(self, dim, dtype), ops::Running::Product)[0];
}

SlimTensor logcumsumexp(DeviceType on, const SlimTensor& self, int64_t dim) {
  require(kind_of(self.dtype()) == DTypeKind::Float, "expected floats, got ", self);
  return rare_scan(on, ops::check_scan(self, dim, {}), ops::Running::LogSumExp)[0];
}

std::array<SlimTensor, 2> cummax(DeviceType on, const SlimTensor& self, int64_t dim) {
  return rare_scan(on, ops::check_scan(self, dim, {}), ops::Running::Largest);
}

std::array<SlimTensor, 2> cummin(DeviceType on, const SlimTensor& self, int64_t dim) {
  return rare_scan(on, ops::check_scan(self, dim, {}), ops::Running::Smallest);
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
