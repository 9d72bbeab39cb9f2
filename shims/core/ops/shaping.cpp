#include "core/ops/shaping.h"

#include "core/copy.h"
#include "core/ops/convolution.h"
#include "core/ops/elementwise.h"
#include "core/views.h"

namespace slim::ops {

SlimTensor slice(const SlimTensor& self, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                 int64_t step) {
  dim = existing_dim(dim, self.dim());
  require(step > 0, "the step must be positive, got ", step);
  const int64_t size = self.size(dim);
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t first = place(start.value_or(0));
  const int64_t length = place(end.value_or(size)) - first;
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes[dim] = length > 0 ? (length - 1) / step + 1 : 0;
  strides[dim] *= sizes[dim] > 1 ? step : 1;
  return reinterpret(self, sizes, strides, first * self.stride(dim));
}

SlimTensor narrow_from_either_end(const SlimTensor& self, int64_t dim, int64_t start, int64_t length) {
  return narrow(self, dim, start < 0 ? start + self.size(existing_dim(dim, self.dim())) : start, length);
}

SlimTensor squeeze(const SlimTensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  return self.dim() > 0 && self.size(dim) == 1 ? select(self, dim, 0) : self;
}

SlimTensor view_dtype(const SlimTensor& self, DType dtype) {
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  if (item_size(dtype) == self.item_size()) {
    return {self.storage(), dtype, sizes, strides, self.storage_offset()};
  }
  const auto recount = [&](int64_t count, bool matters = true) {
    int64_t nbytes = 0;
    require(!__builtin_mul_overflow(count, self.item_size(), &nbytes) && (nbytes % item_size(dtype) == 0 || !matters),
            self, " with strides ", self.strides(), " at offset ", self.storage_offset(), " does not divide into ",
            dtype);
    return nbytes / item_size(dtype);
  };
  require(self.dim() > 0 && (self.stride(-1) == 1 || self.size(-1) <= 1), "to be seen as ", dtype, ", ", self,
          " needs a dense last dimension");
  for (int64_t d = 0; d + 1 < self.dim(); ++d) {
    strides[d] = recount(strides[d], sizes[d] > 1);
  }
  sizes.back() = recount(sizes.back());
  strides.back() = 1;
  return {self.storage(), dtype, sizes, strides, recount(self.storage_offset())};
}

SlimTensor view_as_real(const SlimTensor& self) {
  require(kind_of(self.dtype()) == DTypeKind::Complex, "expected complex numbers, got ", self);
  return view_dtype(unsqueeze(self, self.dim()), real_dtype(self.dtype()));
}

SlimTensor view_as_complex(const SlimTensor& self) {
  require(self.dim() > 0 && self.size(-1) == 2, "the last dimension must have size 2, got ", self);
  return select(view_dtype(self, complex_dtype(self.dtype())), -1, 0);
}

SlimTensor cat(std::span<const SlimTensor> tensors, int64_t dim) {
  require(!tensors.empty(), "there is nothing to join");
  const auto counts = [](const SlimTensor& tensor) { return tensor.sizes() != Dims{0}; };  // [0] joins any shape
  const auto first = std::ranges::find_if(tensors, counts);
  Dims sizes = first != tensors.end() ? first->sizes() : Dims{0};
  dim = existing_dim(dim, std::ssize(sizes));
  sizes[dim] = 0;
  DType dtype = tensors[0].dtype();
  bool channels_last = sizes.size() == 4 || sizes.size() == 5;
  for (const SlimTensor& tensor : tensors) {
    dtype = promote(dtype, tensor.dtype());
    if (counts(tensor)) {
      Dims expected = sizes;
      expected[dim] = tensor.dim() == std::ssize(sizes) ? tensor.size(dim) : 0;
      require(tensor.sizes() == expected && !__builtin_add_overflow(sizes[dim], expected[dim], &sizes[dim]),
              "cannot join ", *first, " and ", tensor, " along dimension ", dim);
    }
    channels_last = channels_last && counts(tensor) && looks_channels_last(tensor);
  }
  SlimTensor out = empty_strided(sizes, channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes), dtype,
                                 tensors[0].device());
  int64_t start = 0;
  for (const SlimTensor& tensor : tensors) {
    if (counts(tensor)) {
      copy(narrow(out, dim, start, tensor.size(dim)), tensor);
      start += tensor.size(dim);
    }
  }
  return out;
}

}  // namespace slim::ops
