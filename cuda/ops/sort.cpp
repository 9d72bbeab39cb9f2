#include "cuda/kernels/sort.h"

#include <limits>

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(sort)

namespace {

void describe_order(SortParameters& p, DType dtype) {
  dispatch(dtype, [&]<class T>() {
    p.item_size = sizeof(T);
    p.is_signed = std::is_signed_v<T>;
    if constexpr (kKindOf<T> == DTypeKind::Float && sizeof(T) > 1) {
      const T infinity = convert<T>(std::numeric_limits<float>::infinity());
      std::memcpy(&p.infinity, &infinity, sizeof(T));
    } else if (!std::is_integral_v<T>) {
      fail(ErrorKind::Unsupported, "sorting ", dtype, " on a GPU is not supported");
    }
  });
}

// Sorts each row of `lines` into the contiguous results.
void sort_lines(const Operation& operation, SortParameters p, const SlimTensor& lines) {
  const bool wide = p.item_size == 8;
  // Returns what owns the entries.
  const auto next_runs = [&](int64_t span) {
    p.from = p.to;
    p.to = {nullptr, span, ceil_div(p.length, span), std::min(span, p.count)};
    const int64_t count = p.to.per_line > 1 ? p.lines * p.to.per_line * p.to.pitch : 0;
    SlimTensor entries = empty({count, wide ? 2 : 1}, DType::UInt64, lines.device());
    p.to.entries = entries.bytes();
    return entries;
  };
  const auto span = static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(p.length, kSortTile)));
  SlimTensor entries = next_runs(span);
  const int64_t lines_per_block = std::max<int64_t>(int64_t{2} * kThreads / span, 1);
  sort_kernels().launch(operation, wide ? "sort_wide" : "sort_narrow",
                        {blocks_for(p.lines * p.to.per_line, lines_per_block), kThreads}, p);
  while (p.to.per_line > 1) {
    const SlimTensor merged = std::exchange(entries, next_runs(2 * p.to.span));
    sort_kernels().launch(operation, wide ? "merge_wide" : "merge_narrow",
                          {blocks_for(merged.size(0), kThreads), kThreads}, p);
  }
}

}  // namespace

std::array<SlimTensor, 2> sort(const ops::Sort& op) {
  const Operation operation({&op.input});
  SortParameters p{};
  describe_order(p, op.input.dtype());
  if (op.values.numel() == 0) {
    return op.results();
  }
  if (op.input.size(op.dim) > INT32_MAX) {
    fail(ErrorKind::Unsupported, "cannot sort more than ", INT32_MAX, " elements in a line, got ", op.input);
  }
  const SlimTensor lines = reshape(transpose(op.input, op.dim, -1), Dims{-1, op.input.size(op.dim)});
  const std::array<SlimTensor, 2> wanted{transpose(op.values, op.dim, -1), transpose(op.indices, op.dim, -1)};
  std::array<SlimTensor, 2> sorted = wanted;
  const bool direct = wanted[0].is_contiguous();
  for (SlimTensor& result : sorted) {
    result = direct ? result : empty(result.sizes(), result.dtype(), result.device());
  }
  p.input = lines.bytes();
  p.values = sorted[0].bytes();
  p.indices = sorted[1].data<int64_t>();
  p.lines = lines.size(0);
  p.length = lines.size(1);
  p.count = op.count;
  p.line_stride = lines.stride(0);
  p.stride = lines.stride(1);
  p.descending = op.descending;
  sort_lines(operation, p, lines);
  if (!direct) {
    copy(wanted[0], sorted[0]);
    copy(wanted[1], sorted[1]);
  }
  return op.results();
}

}  // namespace slim::cuda
