#include "cuda/ops/paged.h"

#include "core/pages.h"
#include "cuda/kernels/paged.h"
#include "cuda/launch.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(paged)

namespace {

PagedRows rows_of(const SlimTensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return tensor.dim() == 1
             ? PagedRows{tensor.bytes(), tensor.dtype(), 0, tensor.stride(0), 0}
             : PagedRows{tensor.bytes(), tensor.dtype(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

}  // namespace

void store_in_pages(const ops::PagedStore& op) {
  const Operation operation({&op.layer.cache, &op.layer.table, &op.layer.rows, &op.key, &op.value, &op.positions});
  if (op.key.numel() != 0) {
    paged_kernels().launch(
        operation, "store_in_pages", thread_each(op.key.numel() + op.value.numel()),
        PagedStoreParameters{op.layer.layout, rows_of(op.key), rows_of(op.value), op.positions.data<int64_t>()});
  }
}

void attend_to_pages(const ops::PagedAttention& op) {
  constexpr int64_t kEnoughBlocks = 256;  // to keep a large GPU busy
  constexpr int64_t kLeastRun = 128;      // of keys
  const ops::PageLayout& l = op.layer.layout;
  if (std::max(l.key_depth, l.value_depth) > kPagedMostDepth) {
    fail(ErrorKind::Unsupported, "on a GPU a head has at most ", kPagedMostDepth, " elements");
  }
  const Operation operation({&op.layer.cache, &op.layer.table, &op.layer.rows, &op.query, &op.first, &op.last,
                             given(op.bias), given(op.sinks)});
  const int64_t group = op.query.size(1) / l.heads;
  const int64_t tiles = l.tokens * l.heads * ceil_div<int64_t>(group, kPagedQueries);
  const int64_t splits =
      std::max<int64_t>(std::min(kEnoughBlocks / tiles, l.table_width * ops::kPageTokens / kLeastRun), 1);
  const SlimTensor partial =
      empty({l.tokens, op.query.size(1), splits, l.value_depth + 2}, DType::Float32, operation.device());
  const PagedAttentionParameters p{.layout = l,
                                   .query = rows_of(op.query),
                                   .bias = rows_of(op.bias),
                                   .sinks = rows_of(op.sinks),
                                   .first = op.first.data<int64_t>(),
                                   .last = op.last.data<int64_t>(),
                                   .group = group,
                                   .scale = op.scale,
                                   .softcap = op.softcap,
                                   .splits = splits,
                                   .partial = partial.data<float>(),
                                   .out = op.out.bytes()};
  paged_kernels().launch(operation, "attend_to_pages", {static_cast<unsigned>(narrowed(tiles * splits)), kThreads}, p);
  paged_kernels().launch(operation, "merge_pages", thread_each(op.out.numel()), p);
}

}  // namespace slim::cuda
