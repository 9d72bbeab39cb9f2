#include "core/ops/indexing.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/views.h"

namespace slim::ops {
namespace {

SlimTensor as_indices(const SlimTensor& index, Device device) {
  require(index.dtype() == DType::Int64 || index.dtype() == DType::Int32, "indices must be int64 or int32, got ",
          index);
  return to(index, DType::Int64, device);
}

// One axis for each index tensor and for each dimension of a mask, with the indices not yet expanded.
std::vector<Indexed::Axis> axes_of(const SlimTensor& self, IndexList indices, Nonzero nonzero) {
  std::vector<Indexed::Axis> axes;
  int64_t dim = 0;
  const auto add = [&](const SlimTensor& index) {
    axes.push_back({as_indices(index, self.device()), dim, self.size(dim), self.stride(dim)});
    ++dim;
  };
  for (const SlimTensor& index : indices) {
    const bool mask = index.defined() && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
    require(dim + (mask ? index.dim() : 1) <= self.dim(), "too many indices for ", self);
    if (!index.defined()) {
      ++dim;
    } else if (!mask) {
      add(index);
    } else {
      require(index.dim() > 0 && std::equal(index.sizes().begin(), index.sizes().end(), self.sizes().begin() + dim),
              "the mask ", index, " does not match ", self, " from dimension ", dim);
      const SlimTensor positions = nonzero(to(index, index.dtype(), self.device()));
      for (int64_t d = 0; d < index.dim(); ++d) {
        add(select(positions, 1, d));
      }
    }
  }
  require(!axes.empty(), "at least one index must be a tensor");
  return axes;
}

// The indexed dimensions give way to the indices' common shape: in their place if they are adjacent, else in front.
Indexed pick(const SlimTensor& self, IndexList indices, Nonzero nonzero) {
  std::vector<Indexed::Axis> axes = axes_of(self, indices, nonzero);
  Dims common;
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  for (size_t i = axes.size(); i-- > 0;) {
    common = broadcast_sizes(axes[i].indices.sizes(), common);
    sizes.erase(axes[i].dim);
    strides.erase(axes[i].dim);
  }
  const bool adjacent = axes.back().dim - axes.front().dim + 1 == std::ssize(axes);
  const size_t before = adjacent ? axes.front().dim : 0;
  const size_t after = sizes.size() - before;
  for (size_t d = 0; d < common.size(); ++d) {
    sizes.insert(before + d, common[d]);
    strides.insert(before + d, 0);
  }
  for (Indexed::Axis& axis : axes) {
    require(axis.size > 0 || std::ranges::count(common, 0) > 0, "dimension ", axis.dim, " of ", self,
            " has no element to index");
    for (size_t d = 0; d < after; ++d) {
      axis.indices = unsqueeze(axis.indices, axis.indices.dim());
    }
    axis.indices = expand(axis.indices, sizes);
  }
  return {reinterpret(self, sizes, strides, 0), std::move(axes), true};
}

void check_destination(const SlimTensor& out, const SlimTensor& self, const SlimTensor& values) {
  require(out.sizes() == self.sizes() && out.dtype() == self.dtype(), "the output must be ", self, ", got ", out);
  require(values.dtype() == self.dtype(), "the values must have dtype ", self.dtype(), ", got ", values);
  require_writable(out);
}

Scatter begin(Scatter op, const SlimTensor& self) {
  const auto separate = [&](SlimTensor& operand) {
    if (may_overlap(operand, op.out)) {
      operand = clone_preserve_strides(operand);
    }
  };
  separate(op.values);
  for (Indexed::Axis& axis : op.target.axes) {
    separate(axis.indices);
  }
  copy(op.out, self);
  return op;
}

SlimTensor at_least_1d(const SlimTensor& tensor) { return tensor.dim() == 0 ? unsqueeze(tensor, 0) : tensor; }

}  // namespace

void fail_out_of_range(int64_t index, int64_t dim, int64_t size) {
  fail(ErrorKind::Input, "index ", index, " is out of range for dimension ", dim, " of size ", size);
}

SlimTensor nonzero_output(const SlimTensor& input, int64_t count) {
  return empty_strided(Dims{count, input.dim()}, Dims{1, count}, DType::Int64, input.device());
}

Gather check_index(const SlimTensor& self, IndexList indices, Nonzero nonzero) {
  Indexed source = pick(self, indices, nonzero);
  const Dims& sizes = source.base.sizes();
  SlimTensor out = empty_strided(sizes, dense_strides_like(sizes, source.base.strides()), self.dtype(), self.device());
  return {std::move(source), std::move(out)};
}

Reduce reduce_from_name(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, Reduce>, 9> kNames{{{"sum", Reduce::Sum},
                                                                       {"add", Reduce::Sum},
                                                                       {"prod", Reduce::Product},
                                                                       {"multiply", Reduce::Product},
                                                                       {"mean", Reduce::Mean},
                                                                       {"amax", Reduce::Max},
                                                                       {"max", Reduce::Max},
                                                                       {"amin", Reduce::Min},
                                                                       {"min", Reduce::Min}}};
  for (const auto& [known, reduce] : kNames) {
    if (name == known) {
      return reduce;
    }
  }
  fail(ErrorKind::Input, "the reduction must be sum, prod, mean, amax or amin, got ", name);
}

Scatter begin_index_put(const SlimTensor& out, const SlimTensor& self, IndexList indices, const SlimTensor& values,
                        bool accumulate, Nonzero nonzero) {
  check_destination(out, self, values);
  Indexed target = pick(out, indices, nonzero);
  SlimTensor source = to(values, values.dtype(), out.device());
  while (source.dim() > target.base.dim() && source.size(0) == 1) {
    source = select(source, 0, 0);
  }
  source = expand(source, target.base.sizes());
  return begin({out, std::move(target), std::move(source), accumulate ? Reduce::Sum : Reduce::Assign, true}, self);
}

Scatter begin_scatter(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                      const SlimTensor& src, Reduce reduce, bool include_self) {
  check_destination(out, self, src);
  dim = wrap_dim(dim, self.dim());
  if (index.numel() == 0) {
    const SlimTensor nothing = reinterpret(out, Dims{0}, Dims{1}, 0);
    return begin({out, {nothing, {}, false}, nothing, reduce, include_self}, self);
  }
  const SlimTensor whole = at_least_1d(out);
  const SlimTensor source = at_least_1d(src);
  const SlimTensor indices = as_indices(at_least_1d(index), out.device());
  require(indices.dim() == whole.dim() && source.dim() == whole.dim(), "expected one rank, got ", self, ", indices ",
          index, " and values ", src);
  for (int64_t d = 0; d < whole.dim(); ++d) {
    require(indices.size(d) <= source.size(d) && (d == dim || indices.size(d) <= whole.size(d)), "the indices ", index,
            " are larger than ", self, " or the values ", src, " in dimension ", d);
  }
  require(whole.size(dim) > 0, "dimension ", dim, " of ", self, " has no element to index");
  Dims strides = whole.strides();
  strides[dim] = 0;
  Indexed target{
      reinterpret(whole, indices.sizes(), strides, 0), {{indices, dim, whole.size(dim), whole.stride(dim)}}, false};
  return begin(
      {out, std::move(target), reinterpret(source, indices.sizes(), source.strides(), 0), reduce, include_self}, self);
}

Scatter begin_scatter(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                      Scalar value) {
  return begin_scatter(out, self, dim, index, expand(value.element(self.dtype(), out.device()), index.sizes()));
}

}  // namespace slim::ops
