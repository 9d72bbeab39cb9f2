#include "entries/paged.h"

#include "cpu/ops/paged.h"
#include "cuda/ops/paged.h"

namespace slim::composite {

void store_in_pages(DeviceType on, const SlimTensor& cache, const SlimTensor& key, const SlimTensor& value,
                    const SlimTensor& pages, const SlimTensor& rows, const SlimTensor& positions, int64_t offset,
                    int64_t page_size) {
  require(key.dim() == 3 && value.dim() == 3, "expected [tokens, heads, depth], got ", key, " and ", value);
  ops::PagedLayer layer =
      ops::check_paged_layer(cache, pages, rows, offset, page_size, key.size(1), key.size(2), value.size(2));
  pick(on, cpu::store_in_pages, cuda::store_in_pages)(ops::check_paged_store(std::move(layer), key, value, positions));
}

SlimTensor attend_to_pages(DeviceType on, const SlimTensor& query, const SlimTensor& cache, const SlimTensor& pages,
                           const SlimTensor& rows, const SlimTensor& first, const SlimTensor& last,
                           const SlimTensor* bias, const SlimTensor* sinks, int64_t offset, int64_t page_size,
                           int64_t key_heads, int64_t value_depth, double scale, double softcap) {
  require(query.dim() == 3, "expected [tokens, heads, depth], got ", query);
  ops::PagedLayer layer =
      ops::check_paged_layer(cache, pages, rows, offset, page_size, key_heads, query.size(2), value_depth);
  const ops::PagedAttention op =
      ops::check_paged_attention(std::move(layer), query, first, last, bias, sinks, scale, softcap);
  if (op.out.numel() != 0) {
    pick(on, cpu::attend_to_pages, cuda::attend_to_pages)(op);
  }
  return op.out;
}

}  // namespace slim::composite
