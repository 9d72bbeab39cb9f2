#include "entries/copies.h"

#include "composite/selecting.h"
#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "cuda/allocator.h"
#include "entries/aliases.h"
#include "entries/indexing.h"
#include "slimtensor/shim.h"

namespace slim::composite {
namespace {

SlimTensor copied(const SlimTensor& into, const SlimTensor& from, bool non_blocking = false) {
  copy(into, from, non_blocking);
  return into;
}

bool has_format(const SlimTensor& self, int64_t format) {
  if (format == aoti_torch_memory_format_contiguous_format()) {
    return self.is_contiguous();
  }
  const int64_t rank = format == aoti_torch_memory_format_channels_last() ? 4 : 5;
  return format == aoti_torch_memory_format_preserve_format() ||
         (self.dim() == rank && same_layout(self.sizes(), self.strides(), channels_last_strides(self.sizes())));
}

}  // namespace

SlimTensor empty_memory_format(DeviceType, IntSpan size, const TensorOptions& options,
                               std::optional<int64_t> memory_format) {
  const SlimTensor plain = options.empty(size, DType::Float32);
  return !memory_format || has_format(plain, *memory_format) ? plain : options.empty_like(plain, memory_format);
}

SlimTensor empty_like(DeviceType, const SlimTensor& self, const TensorOptions& options,
                      std::optional<int64_t> memory_format) {
  return options.empty_like(self, memory_format);
}

SlimTensor efficientzerotensor(DeviceType, IntSpan size, const TensorOptions& options) {
  SlimTensor out = options.empty(size, DType::Float32);
  zero(out);
  return out;
}

void zero_in_place(DeviceType, const SlimTensor& self) { zero(self); }

bool is_pinned(DeviceType, const SlimTensor& self, std::optional<Device> /*device*/) {
  return self.storage()->allocator() == &cuda::pinned_allocator();
}

SlimTensor to_copy(DeviceType, const SlimTensor& self, const TensorOptions& options, bool non_blocking,
                   std::optional<int64_t> memory_format) {
  return copied(options.empty_like(self, memory_format), self, non_blocking);
}

SlimTensor to_dtype_layout(DeviceType on, const SlimTensor& self, const TensorOptions& options, bool non_blocking,
                           bool copy, std::optional<int64_t> memory_format) {
  const bool same = options.dtype.value_or(self.dtype()) == self.dtype() &&
                    options.device.value_or(self.device()) == self.device() &&
                    (!memory_format || has_format(self, *memory_format));
  return same && !copy ? self : to_copy(on, self, options, non_blocking, memory_format);
}

SlimTensor clone_in_format(DeviceType on, const SlimTensor& self, std::optional<int64_t> memory_format) {
  return to_copy(on, self, {}, false, memory_format);
}

SlimTensor contiguous(DeviceType on, const SlimTensor& self, int64_t memory_format) {
  return to_dtype_layout(on, self, {}, false, false, memory_format);
}

SlimTensor convert_element_type(DeviceType on, const SlimTensor& a, DType dtype) {
  return to_copy(on, a, {dtype, {}, on}, false, {});
}

void copy_in_place(DeviceType, const SlimTensor& self, const SlimTensor& src, bool non_blocking) {
  copy(self, src, non_blocking);
}

SlimTensor copy_functional(DeviceType, const SlimTensor& self, const SlimTensor& src, bool non_blocking) {
  return copied(TensorOptions().empty_like(self), src, non_blocking);
}

SlimTensor complex(DeviceType, const SlimTensor& real, const SlimTensor& imag) {
  require(real.dtype() == imag.dtype(), "the parts differ in dtype: ", real, " and ", imag);
  const Dims sizes = ops::broadcast_sizes(real.sizes(), imag.sizes());
  const std::array strides{slim::expand(real, sizes).strides(), slim::expand(imag, sizes).strides()};
  SlimTensor out =
      empty_strided(sizes, strides_following(sizes, strides), ops::complex_dtype(real.dtype()), real.device());
  copy(ops::part_of(out, 0), real);
  copy(ops::part_of(out, 1), imag);
  return out;
}

SlimTensor slice_scatter(DeviceType, const SlimTensor& self, const SlimTensor& src, int64_t dim,
                         std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  SlimTensor out = clone(self);
  copy(ops::slice(out, dim, start, end, step), src);
  return out;
}

SlimTensor select_scatter(DeviceType on, const SlimTensor& self, const SlimTensor& src, int64_t dim, int64_t index) {
  SlimTensor out = clone(self);
  copy(select_int(on, out, dim, index), src);
  return out;
}

SlimTensor index_select(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index) {
  require(index.dim() <= 1, "expected a vector of indices, got ", index);
  check_indices(index);
  const SlimTensor source = self.dim() > 0 ? self : slim::unsqueeze(self, 0);
  const SlimTensor out = take_along(on, source, wrap_dim(dim, self.dim()), slim::reshape(index, Dims{-1}));
  return self.dim() > 0 ? slim::contiguous(out) : slim::reshape(out, {});
}

SlimTensor embedding(DeviceType on, const SlimTensor& weight, const SlimTensor& indices, int64_t /*padding_idx*/,
                     bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  require(weight.dim() == 2, "expected a matrix as the weight, got ", weight);
  return slim::reshape(index_select(on, weight, 0, slim::reshape(indices, Dims{indices.numel()})),
                       ops::joined(indices.sizes(), Dims{weight.size(1)}));
}

SlimTensor gather(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index, bool /*sparse_grad*/) {
  const auto raised = [](const SlimTensor& tensor) { return tensor.dim() > 0 ? tensor : slim::unsqueeze(tensor, 0); };
  const SlimTensor along = raised(index);
  require(raised(self).dim() == along.dim(), "indices of ", index, " do not suit ", self);
  check_indices(index);
  std::vector<SlimTensor> indices;
  for (int64_t d = 0; d < along.dim(); ++d) {
    Dims sizes(along.sizes().size(), 1);
    sizes[d] = along.size(d);
    indices.push_back(slim::reshape(indices_from(along.size(d), std::identity()), sizes));
  }
  indices[wrap_dim(dim, self.dim())] = along;
  return slim::reshape(slim::contiguous(index_tensor(on, raised(self), indices)), index.sizes());
}

SlimTensor flip(DeviceType on, const SlimTensor& self, IntSpan dims) {
  const uint64_t chosen = ops::dim_set(dims, self.dim());
  SlimTensor out = self;
  for (int64_t d = 0; d < self.dim(); ++d) {
    if ((chosen >> d & 1) != 0) {
      out = take_along(on, out, d, indices_from(self.size(d), [&](int64_t i) { return self.size(d) - 1 - i; }));
    }
  }
  return copy_functional(on, self, out, false);
}

// Each dimension becomes two, of which the outer is broadcast.
SlimTensor repeat(DeviceType, const SlimTensor& self, IntSpan repeats) {
  require(std::ssize(repeats) >= self.dim(), "the repeats ", repeats, " are too few for ", self);
  const int64_t added = std::ssize(repeats) - self.dim();
  Dims sizes;
  Dims split_sizes;
  Dims split_strides;
  for (int64_t d = 0; d < std::ssize(repeats); ++d) {
    const int64_t size = d < added ? 1 : self.size(d - added);
    sizes.push_back(checked_extent(Dims{repeats[d], size}, Dims(2)).numel);
    split_sizes = ops::joined(split_sizes, Dims{repeats[d], size});
    split_strides = ops::joined(split_strides, Dims{0, d < added ? 0 : self.stride(d - added)});
  }
  SlimTensor out = empty(sizes, self.dtype(), self.device());
  if (out.numel() != 0) {
    copy(slim::reshape(out, split_sizes), reinterpret(self, split_sizes, split_strides, 0));
  }
  return out;
}

// The first elements of the storage keep their places, and any new ones are zeros.
SlimTensor resize_functional(DeviceType on, const SlimTensor& self, IntSpan size,
                             std::optional<int64_t> memory_format) {
  SlimTensor out = empty_memory_format(on, size, {self.dtype(), self.device(), on}, memory_format);
  const Dims kept{std::min(out.numel(), self.numel())};
  zero(out);
  copy(reinterpret(out, kept, Dims{1}, 0), reinterpret(clone(self), kept, Dims{1}, 0));
  return out;
}

SlimTensor lift_fresh_copy(DeviceType on, const SlimTensor& self) {
  return clone_in_format(on, self, aoti_torch_memory_format_contiguous_format());
}

SlimTensor as_strided_copy(DeviceType on, const SlimTensor& self, IntSpan size, IntSpan stride,
                           std::optional<int64_t> storage_offset) {
  return lift_fresh_copy(on, as_strided_view(on, self, size, stride, storage_offset));
}

// The offset counts from the start of the storage, so all of that is copied.
SlimTensor as_strided_scatter(DeviceType on, const SlimTensor& self, const SlimTensor& src, IntSpan size,
                              IntSpan stride, std::optional<int64_t> storage_offset) {
  const auto count = static_cast<int64_t>(self.storage()->nbytes()) / self.item_size();
  SlimTensor out =
      as_strided(clone(as_strided(self, Dims{count}, Dims{1}, 0)), self.sizes(), self.strides(), self.storage_offset());
  copy(as_strided_view(on, out, size, stride, storage_offset), src);
  return out;
}

SlimTensor diagonal_scatter(DeviceType on, const SlimTensor& self, const SlimTensor& src, int64_t offset, int64_t dim1,
                            int64_t dim2) {
  SlimTensor out = clone(self);
  copy(diagonal(on, out, offset, dim1, dim2), src);
  return out;
}

SlimTensor empty_with_strides(DeviceType, IntSpan size, IntSpan stride, const TensorOptions& options) {
  const SlimTensor like = options.empty(Dims{0}, DType::Float32);
  return empty_strided(size, stride, like.dtype(), like.device());
}

SlimTensor new_empty_strided(DeviceType, const SlimTensor& self, IntSpan size, IntSpan stride,
                             const TensorOptions& options) {
  return empty_strided(size, stride, options.dtype.value_or(self.dtype()), options.device.value_or(self.device()));
}

}  // namespace slim::composite
