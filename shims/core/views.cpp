#include "core/views.h"

#include <bitset>

#include "core/copy.h"

namespace slim {

SlimTensor alloc_from_pool(const SlimTensor& pool, int64_t offset_bytes, DType dtype, IntSpan sizes, IntSpan strides) {
  int64_t start = 0;
  const bool overflow = __builtin_mul_overflow(pool.storage_offset(), pool.item_size(), &start) ||
                        __builtin_add_overflow(start, offset_bytes, &start);
  require(!overflow && start % item_size(dtype) == 0, "byte offset ", offset_bytes, " is not the start of a ", dtype,
          " element");
  return {pool.storage(), dtype, sizes, strides, start / item_size(dtype)};
}

SlimTensor permute(const SlimTensor& self, IntSpan order) {
  require(std::ssize(order) == self.dim(), "the order ", order, " does not name each dimension of ", self);
  Dims sizes;
  Dims strides;
  std::bitset<kMaxRank> seen;
  for (const int64_t given : order) {
    const int64_t dim = wrap_dim(given, self.dim());
    require(!seen[dim], "the order ", order, " names dimension ", dim, " twice");
    seen[dim] = true;
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  return reinterpret(self, sizes, strides, 0);
}

SlimTensor transpose(const SlimTensor& self, int64_t dim0, int64_t dim1) {
  dim0 = wrap_dim(dim0, self.dim());
  dim1 = wrap_dim(dim1, self.dim());
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  std::swap(sizes[dim0], sizes[dim1]);
  std::swap(strides[dim0], strides[dim1]);
  return reinterpret(self, sizes, strides, 0);
}

SlimTensor expand(const SlimTensor& self, IntSpan sizes) {
  const int64_t added = std::ssize(sizes) - self.dim();
  require(added >= 0, self, " does not broadcast to ", sizes);
  Dims strides(sizes.size());
  for (int64_t d = 0; d < self.dim(); ++d) {
    const bool same = self.size(d) == sizes[added + d];
    require(same || self.size(d) == 1, self, " does not broadcast to ", sizes);
    strides[added + d] = same ? self.stride(d) : 0;
  }
  return reinterpret(self, sizes, strides, 0);
}

SlimTensor without_broadcasts(const SlimTensor& self, IntSpan layout) {
  Dims sizes = self.sizes();
  for (size_t d = 0; d < sizes.size(); ++d) {
    sizes[d] = layout[d] == 0 ? std::min<int64_t>(sizes[d], 1) : sizes[d];
  }
  return reinterpret(self, sizes, self.strides(), 0);
}

SlimTensor narrow(const SlimTensor& self, int64_t dim, int64_t start, int64_t length) {
  dim = existing_dim(dim, self.dim());
  require(start >= 0 && length >= 0 && start <= self.size(dim) - length, length, " elements from ", start,
          " do not fit in dimension ", dim, " of ", self);
  Dims sizes = self.sizes();
  sizes[dim] = length;
  return reinterpret(self, sizes, self.strides(), start * self.stride(dim));
}

SlimTensor unsqueeze(const SlimTensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim() + 1);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.insert(dim, 1);
  strides.insert(dim, dim == self.dim() ? 1 : self.size(dim) * self.stride(dim));
  return reinterpret(self, sizes, strides, 0);
}

SlimTensor select(const SlimTensor& self, int64_t dim, int64_t index) {
  dim = existing_dim(dim, self.dim());
  const int64_t size = self.size(dim);
  require(index >= -size && index < size, "index ", index, " is out of range for dimension ", dim, " of ", self);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.erase(dim);
  strides.erase(dim);
  return reinterpret(self, sizes, strides, (index < 0 ? index + size : index) * self.stride(dim));
}

SlimTensor reshape(const SlimTensor& self, IntSpan sizes) {
  const Dims new_sizes = infer_sizes(sizes, self.numel());
  if (const std::optional<Dims> strides = reshaped_strides(self.sizes(), self.strides(), new_sizes)) {
    return reinterpret(self, new_sizes, *strides, 0);
  }
  return reinterpret(contiguous(self), new_sizes, contiguous_strides(new_sizes), 0);
}

}  // namespace slim
