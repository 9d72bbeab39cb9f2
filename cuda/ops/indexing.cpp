#include "cuda/kernels/indexing.h"

#include <bit>
#include <numeric>

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(indexing)

namespace {

using Loop = IndexParameters::Loop;

bool continues(const Loop& inner, const Loop& outer) {
  const auto follows = [&](int64_t inner_stride, int64_t outer_stride) {
    return outer_stride == inner_stride * inner.size;
  };
  return follows(inner.listed_stride, outer.listed_stride) && follows(inner.indexed_stride, outer.indexed_stride) &&
         std::ranges::equal(inner.index_strides, outer.index_strides, follows);
}

// The loops go in the order of `listed`'s memory, and are merged where every operand allows.
IndexParameters pairs_of(const ops::Indexed& picked, const SlimTensor& listed) {
  IndexParameters p{listed.bytes(),
                    picked.base.bytes(),
                    listed.numel(),
                    static_cast<int>(picked.axes.size()),
                    0,
                    static_cast<int>(listed.item_size()),
                    listed.dtype(),
                    Combine::Sum,
                    picked.wraps,
                    {},
                    {}};
  if (p.axis_count > IndexParameters::kMostAxes) {
    fail(ErrorKind::Unsupported, "at most ", IndexParameters::kMostAxes, " dimensions can be indexed on a GPU, got ",
         p.axis_count);
  }
  for (int a = 0; a < p.axis_count; ++a) {
    p.axes[a] = {picked.axes[a].indices.data<int64_t>(), picked.axes[a].size, picked.axes[a].stride};
  }
  Dims order(listed.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t d) { return std::tuple(listed.stride(d) == 0, listed.stride(d), -d); });
  for (const int64_t d : order) {
    Loop loop{listed.size(d), listed.stride(d), picked.base.stride(d), {}};
    for (int a = 0; a < p.axis_count; ++a) {
      loop.index_strides[a] = picked.axes[a].indices.stride(d);
    }
    if (loop.size == 1) {
      continue;
    }
    if (p.loop_count > 0 && continues(p.loops[p.loop_count - 1], loop)) {
      p.loops[p.loop_count - 1].size *= loop.size;
    } else if (p.loop_count < IndexParameters::kMostLoops) {
      p.loops[p.loop_count++] = loop;
    } else {
      fail(ErrorKind::Unsupported, "indexing ", listed, " on a GPU takes more than ", p.loop_count, " nested loops");
    }
  }
  return p;
}

// Where whole runs of elements move together, as the rows of an embedding do, a thread takes up to 16 bytes of one.
void widen(IndexParameters& p) {
  const std::span loops(p.loops, p.loop_count);
  const std::span axes(p.axes, p.axis_count);
  if (loops.empty() || loops[0].listed_stride != 1 || loops[0].indexed_stride != 1 ||
      std::ranges::any_of(loops[0].index_strides, std::identity())) {
    return;
  }
  uint64_t elements = loops[0].size;
  for (const Loop& loop : loops.subspan(1)) {
    elements |= loop.listed_stride | loop.indexed_stride;
  }
  for (const IndexParameters::Axis& axis : axes) {
    elements |= axis.stride;
  }
  const auto addresses = reinterpret_cast<uintptr_t>(p.listed) | reinterpret_cast<uintptr_t>(p.indexed);
  const int run = std::max((1 << std::countr_zero(16 | elements * p.item_size | addresses)) / p.item_size, 1);
  p.item_size *= run;
  p.count /= run;
  loops[0].size /= run;
  for (Loop& loop : loops.subspan(1)) {
    loop.listed_stride /= run;
    loop.indexed_stride /= run;
  }
  for (IndexParameters::Axis& axis : axes) {
    axis.stride /= run;
  }
}

void launch(Operation& operation, std::string_view kernel, const ops::Indexed& picked, const SlimTensor& listed,
            std::optional<Combine> combine = {}) {
  for (const ops::Indexed::Axis& axis : picked.axes) {
    operation.use(axis.indices);
  }
  IndexParameters p = pairs_of(picked, listed);
  p.combine = combine.value_or(Combine::Sum);
  if (!combine) {
    widen(p);
  }
  indexing_kernels().launch(operation, kernel, {blocks_for(p.count, kThreads), kThreads}, p);
}

SlimTensor filled(Scalar value, DType dtype, const SlimTensor& like) {
  return expand(upload_element(value.element(dtype), like.device()), like.sizes());
}

// Counts the values of each element in a tensor that is laid out like the output, so that one offset serves both.
void average(Operation& operation, const ops::Scatter& op) {
  const auto span = static_cast<int64_t>(op.out.span_bytes()) / op.out.item_size();
  const SlimTensor counts = empty({span}, DType::Int64, op.out.device());
  zero(counts);
  ops::Indexed counted = op.target;
  counted.base = reinterpret(counts, op.target.base.sizes(), op.target.base.strides(), 0);
  launch(operation, "scatter_reduce", counted, filled(1, DType::Int64, op.values), Combine::Sum);
  indexing_kernels().launch(
      operation, "scatter_average", {blocks_for(span, kThreads), kThreads},
      AverageParameters{op.out.bytes(), counts.data<int64_t>(), span, op.include_self ? 1 : 0, op.out.dtype()});
}

// The kernel swaps whole aligned words of four bytes, which must not pass an end of the storage.
bool has_whole_words(const SlimTensor& tensor) {
  constexpr uintptr_t kWord = 4;
  const auto first = reinterpret_cast<uintptr_t>(tensor.bytes());
  const auto start = reinterpret_cast<uintptr_t>(tensor.storage()->data());
  return first / kWord * kWord >= start &&
         round_up(first + tensor.span_bytes(), kWord) <= start + tensor.storage()->nbytes();
}

// The same on a copy of the output that has the same strides, and room after its end.
void scatter_with_room(ops::Scatter op) {
  const SlimTensor out = op.out;
  const SlimTensor room =
      empty({static_cast<int64_t>(out.span_bytes()) / out.item_size() + 3}, out.dtype(), out.device());
  op.out = reinterpret(room, out.sizes(), out.strides(), 0);
  op.target.base = reinterpret(room, op.target.base.sizes(), op.target.base.strides(),
                               op.target.base.storage_offset() - out.storage_offset());
  copy(op.out, out);
  scatter(op);
  copy(out, op.out);
}

Combine combine_for(ops::Reduce reduce) {
  switch (reduce) {
    case ops::Reduce::Product:
      return Combine::Product;
    case ops::Reduce::Max:
      return Combine::Max;
    case ops::Reduce::Min:
      return Combine::Min;
    default:
      return Combine::Sum;
  }
}

}  // namespace

SlimTensor upload_element(const SlimTensor& host, Device device) {
  const Operation operation(device.index);
  SlimTensor out = empty(host.sizes(), host.dtype(), operation.device());
  ScalarParameters p{out.bytes(), static_cast<int>(host.item_size()), {}};
  std::memcpy(p.bytes, host.bytes(), host.item_size());
  indexing_kernels().launch(operation, "scalar", {1, sizeof(p.bytes)}, p);
  return out;
}

SlimTensor gather(const ops::Gather& op) {
  Operation operation({&op.source.base});
  if (op.out.numel() != 0) {
    launch(operation, "gather", op.source, op.out);
  }
  return op.out;
}

void scatter(const ops::Scatter& op) {
  Operation operation({&op.out, &op.values});
  if (op.values.numel() == 0) {
    return;
  }
  if (op.reduce == ops::Reduce::Assign) {
    launch(operation, "scatter", op.target, op.values);
    return;
  }
  dispatch_among<SLIM_REDUCIBLE_TYPES>(op.out.dtype(), []<class T>() {});
  if (op.out.item_size() < 4 && !has_whole_words(op.out)) {
    scatter_with_room(op);
    return;
  }
  const Combine combine = combine_for(op.reduce);
  if (!op.include_self) {  // an extreme can start from any of its values
    const bool extreme = combine == Combine::Max || combine == Combine::Min;
    launch(operation, "scatter", op.target,
           extreme ? op.values : filled(combine == Combine::Sum ? 0 : 1, op.out.dtype(), op.values));
  }
  launch(operation, "scatter_reduce", op.target, op.values, combine);
  if (op.reduce == ops::Reduce::Mean) {
    average(operation, op);
  }
}

void index_put(const SlimTensor& out, const SlimTensor& self, ops::IndexList indices, const SlimTensor& values,
               bool accumulate) {
  const bool single = values.device().is_cpu() && values.numel() == 1;
  scatter(ops::begin_index_put(out, self, indices, single ? upload_element(values, out.device()) : values, accumulate,
                               nonzero));
}

void scatter_value(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index, Scalar value) {
  scatter(ops::begin_scatter(out, self, dim, index, filled(value, self.dtype(), index)));
}

}  // namespace slim::cuda
