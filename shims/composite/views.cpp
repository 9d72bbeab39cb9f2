#include "entries/views.h"

#include "core/ops/shaping.h"
#include "core/views.h"

namespace slim::composite {

SlimTensor view_dtype(DeviceType, const SlimTensor& self, DType dtype) { return ops::view_dtype(self, dtype); }
SlimTensor view_as_real(DeviceType, const SlimTensor& self) { return ops::view_as_real(self); }
SlimTensor view_as_complex(DeviceType, const SlimTensor& self) { return ops::view_as_complex(self); }
SlimTensor reshape(DeviceType, const SlimTensor& self, IntSpan shape) { return slim::reshape(self, shape); }
SlimTensor permute(DeviceType, const SlimTensor& self, IntSpan dims) { return slim::permute(self, dims); }
SlimTensor squeeze_dim(DeviceType, const SlimTensor& self, int64_t dim) { return ops::squeeze(self, dim); }

SlimTensor slice_tensor(DeviceType, const SlimTensor& self, int64_t dim, std::optional<int64_t> start,
                        std::optional<int64_t> end, int64_t step) {
  return ops::slice(self, dim, start, end, step);
}

SlimTensor narrow(DeviceType, const SlimTensor& self, int64_t dim, int64_t start, int64_t length) {
  return ops::narrow_from_either_end(self, dim, start, length);
}

}  // namespace slim::composite
