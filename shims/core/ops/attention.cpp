#include "core/ops/attention.h"

#include <cmath>

#include "core/views.h"

namespace slim::ops {

SlimTensor Attention::empty_output() const {
  const Dims strides = query.is_dense() ? query.strides() : dense_strides_like(query.sizes(), query.strides());
  return empty_strided(query.sizes(), strides, query.dtype(), query.device());
}

SlimTensor Attention::empty_logsumexp() const {
  const DType dtype = query.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return transpose(empty({query.size(0), query.size(2), query.size(1)}, dtype, query.device()), 1, 2);
}

Attention check_attention(const SlimTensor& query, const SlimTensor& key, const SlimTensor& value, double dropout,
                          bool causal, const SlimTensor* mask, std::optional<double> scale) {
  require(query.dim() == 4 && key.dim() == 4 && value.dim() == 4,
          "query, key and value must be [batch, heads, sequence, depth], got ", query, ", ", key, " and ", value);
  require(key.dtype() == query.dtype() && value.dtype() == query.dtype(),
          "query, key and value differ in dtype: ", query, ", ", key, " and ", value);
  const int compared = query.device().is_cpu() ? 4 : 3;  // a GPU's values can have a depth of their own
  require(std::equal(key.sizes().begin(), key.sizes().begin() + compared, value.sizes().begin()),
          "key and value differ in shape: ", key, " and ", value);
  require(key.size(0) == query.size(0) && key.size(3) == query.size(3),
          "query and key differ in batch or depth: ", query, " and ", key);
  require(key.size(1) > 0 ? query.size(1) % key.size(1) == 0 : query.size(1) == 0, "the heads of the query ", query,
          " are not a multiple of those of the key ", key);
  if (dropout != 0) {
    fail(ErrorKind::Unsupported, "dropout is not supported, got ", dropout, ": export the model in eval mode");
  }
  Attention op{query, key, value, {}, causal, scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))))};
  if (mask != nullptr) {
    require(mask->dtype() == query.dtype() || mask->dtype() == DType::Float32,
            "the mask must be float32 or have the dtype of the query ", query, ", got ", *mask);
    op.mask = expand(*mask, Dims{query.size(0), query.size(1), query.size(2), key.size(2)});
  }
  return op;
}

}  // namespace slim::ops
