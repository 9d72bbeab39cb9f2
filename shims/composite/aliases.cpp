#include "entries/aliases.h"

#include <numeric>

#include "core/ops/parts.h"

namespace slim::composite {

SlimTensor view(DeviceType, const SlimTensor& self, IntSpan size) {
  const Dims sizes = infer_sizes(size, self.numel());
  if (const std::optional<Dims> strides = reshaped_strides(self.sizes(), self.strides(), sizes)) {
    return reinterpret(self, sizes, *strides, 0);
  }
  fail(ErrorKind::Input, self, " with strides ", self.strides(), " has no view of sizes ", sizes, "; use reshape");
}

SlimTensor alias(DeviceType, const SlimTensor& self) { return self; }

SlimTensor as_strided_view(DeviceType, const SlimTensor& self, IntSpan size, IntSpan stride,
                           std::optional<int64_t> storage_offset) {
  return as_strided(self, size, stride, storage_offset.value_or(self.storage_offset()));
}

SlimTensor expand(DeviceType, const SlimTensor& self, IntSpan size, bool /*implicit*/) {
  Dims sizes = size;
  for (int64_t back = 1; back <= std::min(self.dim(), std::ssize(size)); ++back) {
    int64_t& wanted = sizes[sizes.size() - back];
    wanted = wanted == -1 ? self.size(-back) : wanted;
  }
  return slim::expand(self, sizes);
}

SlimTensor unsqueeze(DeviceType, const SlimTensor& self, int64_t dim) { return slim::unsqueeze(self, dim); }

SlimTensor squeeze_dims(DeviceType, const SlimTensor& self, IntSpan dim) {
  const uint64_t chosen = ops::dim_set(dim, self.dim());
  SlimTensor result = self;
  for (int64_t d = self.dim() - 1; d >= 0; --d) {
    result = (chosen >> d & 1) != 0 ? ops::squeeze(result, d) : result;
  }
  return result;
}

SlimTensor squeeze(DeviceType on, const SlimTensor& self) {
  Dims all(self.sizes().size());
  std::iota(all.begin(), all.end(), 0);
  return squeeze_dims(on, self, all);
}

SlimTensor flatten_using_ints(DeviceType, const SlimTensor& self, int64_t start_dim, int64_t end_dim) {
  const int64_t first = wrap_dim(start_dim, self.dim());
  const int64_t last = wrap_dim(end_dim, self.dim());
  require(first <= last, "dimension ", start_dim, " comes after ", end_dim);
  Dims sizes = self.dim() > 0 ? self.sizes() : Dims{1};
  for (int64_t d = first; d < last; ++d) {
    sizes[first] *= sizes[first + 1];
    sizes.erase(first + 1);
  }
  return slim::reshape(self, sizes);
}

SlimTensor transpose_int(DeviceType, const SlimTensor& self, int64_t dim0, int64_t dim1) {
  return wrap_dim(dim0, self.dim()) == wrap_dim(dim1, self.dim()) ? self : transpose(self, dim0, dim1);
}

SlimTensor t(DeviceType on, const SlimTensor& self) {
  require(self.dim() <= 2, "expected at most 2 dimensions, got ", self);
  return transpose_int(on, self, 0, -1);
}

SlimTensor select_int(DeviceType, const SlimTensor& self, int64_t dim, int64_t index) {
  return select(self, dim, index);
}

SlimTensor diagonal(DeviceType, const SlimTensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t rows = existing_dim(dim1, self.dim());
  const int64_t columns = existing_dim(dim2, self.dim());
  require(rows != columns, "the two dimensions are the same");
  offset = std::clamp(offset, -self.size(rows), self.size(columns));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(self.size(rows) - row, self.size(columns) - column);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  for (const int64_t d : {std::max(rows, columns), std::min(rows, columns)}) {
    sizes.erase(d);
    strides.erase(d);
  }
  sizes.push_back(length);
  strides.push_back(self.stride(rows) + self.stride(columns));
  return reinterpret(self, sizes, strides, length > 0 ? row * self.stride(rows) + column * self.stride(columns) : 0);
}

SlimTensor unfold(DeviceType, const SlimTensor& self, int64_t dimension, int64_t size, int64_t step) {
  const int64_t dim = wrap_dim(dimension, self.dim());
  const int64_t length = self.dim() > 0 ? self.size(dim) : 1;
  require(size >= 0 && size <= length && step > 0, "windows of ", size, " every ", step, " do not suit ", self);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.push_back(size);
  strides.push_back(self.dim() > 0 ? self.stride(dim) : 1);
  if (self.dim() > 0) {
    sizes[dim] = (length - size) / step + 1;
    strides[dim] *= std::min(step, std::max<int64_t>(length, 1));
  }
  return reinterpret(self, sizes, strides, 0);
}

std::vector<SlimTensor> split_with_sizes(DeviceType, const SlimTensor& self, IntSpan split_sizes, int64_t dim) {
  dim = existing_dim(dim, self.dim());
  std::vector<SlimTensor> parts;
  int64_t start = 0;
  for (const int64_t size : split_sizes) {
    parts.push_back(slim::narrow(self, dim, start, size));
    start += size;
  }
  require(start == self.size(dim), "parts of ", split_sizes, " do not make up dimension ", dim, " of ", self);
  return parts;
}

std::vector<SlimTensor> split_tensor(DeviceType, const SlimTensor& self, int64_t split_size, int64_t dim) {
  const int64_t length = self.size(existing_dim(dim, self.dim()));
  require(split_size > 0 || (split_size == 0 && length == 0), "parts of ", split_size, " do not suit ", self);
  std::vector<SlimTensor> parts;
  for (int64_t start = 0; start < length || parts.empty(); start += parts.back().size(dim)) {
    parts.push_back(slim::narrow(self, dim, start, std::min(split_size, length - start)));
  }
  return parts;
}

std::vector<SlimTensor> unbind_int(DeviceType, const SlimTensor& self, int64_t dim) {
  std::vector<SlimTensor> parts(self.size(existing_dim(dim, self.dim())));
  for (int64_t at = 0; at < std::ssize(parts); ++at) {
    parts[at] = select(self, dim, at);
  }
  return parts;
}

SlimTensor real(DeviceType, const SlimTensor& self) {
  return kind_of(self.dtype()) == DTypeKind::Complex ? ops::part_of(self, 0) : self;
}

SlimTensor imag(DeviceType, const SlimTensor& self) { return ops::part_of(self, 1); }

}  // namespace slim::composite
