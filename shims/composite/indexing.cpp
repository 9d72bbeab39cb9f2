#include "entries/indexing.h"

#include "core/blocked.h"
#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "core/views.h"
#include "cpu/ops/indexing.h"
#include "cuda/ops/ops.h"
#include "entries/elementwise.h"
#include "entries/filling.h"
#include "entries/scan.h"

namespace slim::composite {
namespace {

SlimTensor reduce_at(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                     const SlimTensor& source, ops::Reduce reduce, bool include_self) {
  if (self.dim() == 0) {
    const SlimTensor values = source.dim() == 0 ? slim::unsqueeze(source, 0) : source;
    return slim::reshape(reduce_at(on, slim::unsqueeze(self, 0), dim, index, values, reduce, include_self), {});
  }
  dim = existing_dim(dim, self.dim());
  Dims sizes = self.sizes();
  sizes[dim] = index.numel();
  require(index.dim() <= 1 && source.sizes() == sizes, "the values for ", self, " and the indices ", index,
          " in dimension ", dim, " cannot be ", source);
  Dims strides(sizes.size());
  strides[dim] = index.dim() == 1 ? index.stride(0) : 0;
  SlimTensor out = empty(self.sizes(), self.dtype(), self.device());
  pick(on, cpu::scatter, cuda::scatter)(
      ops::begin_scatter(out, self, dim, reinterpret(index, sizes, strides, 0), source, reduce, include_self));
  return out;
}

Dims masked_sizes(const SlimTensor& self, const SlimTensor& mask) {
  require(mask.dtype() == DType::Bool, "the mask must be bool, got ", mask);
  return ops::broadcast_sizes(self.sizes(), mask.sizes());
}

SlimTensor flat(const SlimTensor& tensor) { return slim::reshape(tensor, Dims{tensor.numel()}); }

}  // namespace

SlimTensor index_tensor(DeviceType on, const SlimTensor& self, const std::vector<SlimTensor>& indices) {
  return on == DeviceType::CPU ? cpu::index(self, indices)
                               : cuda::gather(ops::check_index(self, indices, cuda::nonzero));
}

void index_put_out(DeviceType on, const SlimTensor& self, const std::vector<SlimTensor>& indices,
                   const SlimTensor& values, bool accumulate, const SlimTensor& out) {
  pick(on, cpu::index_put, cuda::index_put)(out, self, indices, readable(values), accumulate);
}

SlimTensor index_put(DeviceType on, const SlimTensor& self, const std::vector<SlimTensor>& indices,
                     const SlimTensor& values, bool accumulate) {
  SlimTensor out = clone(self);
  index_put_out(on, out, indices, values, accumulate, out);
  return out;
}

SlimTensor index_reduce(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                        const SlimTensor& source, std::string_view reduce, bool include_self) {
  return reduce_at(on, self, dim, index, source, ops::reduce_from_name(reduce), include_self);
}

SlimTensor index_add(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                     const SlimTensor& source, Scalar alpha) {
  const SlimTensor scaled = mul_tensor(on, source, alpha.element(source.dtype()));
  if (!ops::is_complex(self) || !ops::is_complex(scaled)) {
    return reduce_at(on, self, dim, index, scaled, ops::Reduce::Sum, true);
  }
  SlimTensor out = clone(self);
  for (const int part : {0, 1}) {
    copy(ops::part_of(out, part), index_add(on, ops::part_of(self, part), dim, index, ops::part_of(scaled, part), 1));
  }
  return out;
}

void scatter_src_out(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index, const SlimTensor& src,
                     const SlimTensor& out) {
  pick(on, cpu::scatter, cuda::scatter)(ops::begin_scatter(out, self, dim, index, readable(src)));
}

void scatter_value_out(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index, Scalar value,
                       const SlimTensor& out) {
  on == DeviceType::CPU ? cpu::scatter(ops::begin_scatter(out, self, dim, index, value))
                        : cuda::scatter_value(out, self, dim, index, value);
}

void scatter_reduce_two_out(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                            const SlimTensor& src, std::string_view reduce, bool include_self, const SlimTensor& out) {
  pick(on, cpu::scatter, cuda::scatter)(
      ops::begin_scatter(out, self, dim, index, readable(src), ops::reduce_from_name(reduce), include_self));
}

SlimTensor masked_select(DeviceType on, const SlimTensor& self, const SlimTensor& mask) {
  const Dims sizes = masked_sizes(self, mask);
  return index_tensor(on, flat(expand(self, sizes)), {flat(expand(mask, sizes))});
}

// Each chosen element is told its place in the source, counted from 1, so that a GPU need not wait for their number.
SlimTensor masked_scatter(DeviceType on, const SlimTensor& self, const SlimTensor& mask, const SlimTensor& source) {
  require(source.dtype() == self.dtype(), "the source must be of ", self.dtype(), ", got ", source);
  const Dims sizes = masked_sizes(self, mask);
  const SlimTensor chosen = flat(expand(mask, sizes));
  const SlimTensor places = cumsum(on, chosen, 0, {});
  const int64_t count = on == DeviceType::CPU && places.numel() > 0 ? places.data<int64_t>()[places.numel() - 1] : 0;
  require(count <= source.numel(), "the mask selects ", count, " elements, but the source is ", source);
  const SlimTensor from_one = cat(on, {empty({1}, self.dtype(), self.device()), flat(source)}, 0);
  return slim::reshape(where_self(on, chosen, index_tensor(on, from_one, {places}), flat(expand(self, sizes))), sizes);
}

SlimTensor scatter_src(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                       const SlimTensor& src) {
  SlimTensor out = clone(self);
  scatter_src_out(on, out, dim, index, src, out);
  return out;
}

SlimTensor scatter_value(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index, Scalar value) {
  SlimTensor out = clone(self);
  scatter_value_out(on, out, dim, index, value, out);
  return out;
}

// Complex numbers are added part by part.
SlimTensor scatter_add(DeviceType on, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                       const SlimTensor& src) {
  SlimTensor out = clone(self);
  for (int part = 0; part < (ops::is_complex(self) ? 2 : 1); ++part) {
    const auto of = [&](const SlimTensor& tensor) {
      return ops::is_complex(self) ? ops::part_of(tensor, part) : tensor;
    };
    scatter_reduce_two_out(on, of(out), dim, index, of(src), "sum", true, of(out));
  }
  return out;
}

// Where the mask is false an index may be out of range, so each is clamped.
SlimTensor unsafe_masked_index(DeviceType on, const SlimTensor& self, const SlimTensor& mask,
                               const std::vector<SlimTensor>& indices, Scalar fill) {
  require(std::ssize(indices) <= self.dim(), "there are too many indices for ", self);
  std::vector<SlimTensor> inside = indices;
  SlimTensor source = self;
  for (int64_t d = 0; d < std::ssize(inside); ++d) {
    if (!inside[d].defined()) {
      continue;
    }
    if (source.size(d) == 0) {  // nothing is read, but the result has its sizes
      Dims sizes = source.sizes();
      sizes[d] = 1;
      source = empty(sizes, self.dtype(), self.device());
    }
    const SlimTensor host = copy_as(inside[d], contiguous_strides(inside[d].sizes()), DType::Int64, kCpu);
    for (int64_t& index : std::span(host.data<int64_t>(), host.numel())) {
      index = std::clamp(index, -source.size(d), source.size(d) - 1);
    }
    inside[d] = host;
  }
  return where_self(on, mask, index_tensor(on, source, inside), fill.element(self.dtype()));
}

}  // namespace slim::composite
