#include "core/ops/paged.h"

#include "core/copy.h"
#include "core/pages.h"

namespace slim::ops {
namespace {

void require_floats(const SlimTensor& tensor, int64_t rank, const char* name) {
  const DType dtype = tensor.dtype();
  require(tensor.dim() == rank && (dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16),
          "the ", name, " must have ", rank, " dimensions, and be float32, float16 or bfloat16; got ", tensor);
}

SlimTensor one_for_each(const SlimTensor& tensor, int64_t tokens, const char* name) {
  require(tensor.dtype() == DType::Int64 && tensor.sizes() == Dims{tokens}, "the ", name, " must be int64[", tokens,
          "], got ", tensor);
  return contiguous(tensor);
}

}  // namespace

PagedLayer check_paged_layer(const SlimTensor& cache, const SlimTensor& table, const SlimTensor& rows, int64_t offset,
                             int64_t page_size, int64_t heads, int64_t key_depth, int64_t value_depth) {
  require_floats(cache, 2, "cache");
  const bool halved = cache.dtype() == DType::Float32 && 2 * cache.size(1) == page_size;
  require(cache.is_contiguous() && cache.numel() > 0 && (halved || cache.size(1) == page_size),
          "the cache must be contiguous and have pages of ", page_size,
          " elements, or half as many float32 ones to hold float16; got ", cache);
  require(table.dtype() == DType::Int64 && table.dim() == 2, "the pages must be int64[conversations, count], got ",
          table);
  const int64_t most = page_size / kPageTokens;
  const bool plausible = std::min({heads, key_depth, value_depth}) > 0 && std::max(key_depth, value_depth) <= most;
  const int64_t value_stride = plausible ? round_up(value_depth, kPageTokens) : 0;
  const int64_t head_size = plausible ? kPageTokens * (key_depth + value_stride) : 0;
  require(plausible && offset >= 0 && heads <= (page_size - offset) / head_size, heads, " heads with keys of ",
          key_depth, " and values of ", value_depth, " do not fit in a page of ", page_size, " from offset ", offset);
  PagedLayer layer{cache, contiguous(table), one_for_each(rows, rows.numel(), "rows"), {}};
  const DType dtype = halved ? DType::Float16 : cache.dtype();
  layer.layout = {.layer = cache.bytes() + offset * item_size(dtype),
                  .dtype = dtype,
                  .pages = cache.size(0),
                  .page_size = page_size,
                  .head_size = head_size,
                  .heads = heads,
                  .key_depth = key_depth,
                  .value_depth = value_depth,
                  .value_stride = value_stride,
                  .table = layer.table.data<int64_t>(),
                  .conversations = table.size(0),
                  .table_width = table.size(1),
                  .rows = layer.rows.data<int64_t>(),
                  .tokens = rows.numel()};
  return layer;
}

PagedStore check_paged_store(PagedLayer layer, const SlimTensor& key, const SlimTensor& value,
                             const SlimTensor& positions) {
  const PageLayout l = layer.layout;
  require_writable(layer.cache);
  require_floats(key, 3, "keys");
  require(key.size(0) == l.tokens && value.sizes() == Dims{l.tokens, l.heads, l.value_depth} &&
              value.dtype() == key.dtype(),
          "expected keys and values of one dtype and the same heads for ", l.tokens, " tokens, got ", key, " and ",
          value);
  return {std::move(layer), key, value, one_for_each(positions, l.tokens, "positions")};
}

PagedAttention check_paged_attention(PagedLayer layer, const SlimTensor& query, const SlimTensor& first,
                                     const SlimTensor& last, const SlimTensor* bias, const SlimTensor* sinks,
                                     double scale, double softcap) {
  const PageLayout l = layer.layout;
  require_floats(query, 3, "queries");
  const int64_t heads = query.size(1);
  require(query.size(0) == l.tokens && heads % l.heads == 0, "expected queries for ", l.tokens,
          " tokens and a multiple of ", l.heads, " heads, got ", query);
  if (bias != nullptr) {
    require_floats(*bias, 3, "bias");
    const Dims sizes{l.tokens, heads, l.table_width * kPageTokens};
    require(bias->sizes() == sizes, "the bias must have the sizes ", sizes, ", got ", *bias);
  }
  if (sinks != nullptr) {
    require_floats(*sinks, 1, "sinks");
    require(sinks->size(0) == heads, "expected a sink for each of ", heads, " heads, got ", *sinks);
  }
  return {std::move(layer),
          query,
          empty({l.tokens, heads, l.value_depth}, query.dtype(), query.device()),
          one_for_each(first, l.tokens, "first positions"),
          one_for_each(last, l.tokens, "last positions"),
          bias != nullptr ? *bias : SlimTensor(),
          sinks != nullptr ? *sinks : SlimTensor(),
          static_cast<float>(scale),
          static_cast<float>(softcap)};
}

}  // namespace slim::ops
