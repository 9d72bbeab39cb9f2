// The fused layers that torch.nn's transformer modules use for inference.
#include "entries/transformer.h"

#include <cmath>

#include "core/copy.h"
#include "core/ops/parts.h"
#include "cpu/ops/frozen.h"
#include "cpu/ops/ops.h"
#include "cpu/ops/reductions.h"
#include "entries/elementwise.h"
#include "entries/matmul.h"

namespace slim::composite {
namespace {

// What to add to the scores, which are [batch, heads, queries, keys]. A key is hidden where the mask is not 0.
SlimTensor bias_for(DeviceType on, const SlimTensor& mask, std::optional<int64_t> type, DType dtype) {
  constexpr int64_t kForQueriesAndKeys = 0;
  constexpr int64_t kForBatchAndKeys = 1;
  require(mask.dim() == 4 || (mask.dim() == 2 && (type == kForQueriesAndKeys || type == kForBatchAndKeys)),
          "expected a mask of 4 dimensions, or one of 2 with the mask type 0 or 1; got ", mask);
  const SlimTensor bias =
      where_self(on, to(mask, DType::Bool, kCpu), Scalar(-HUGE_VAL).element(dtype), Scalar(0).operand());
  return mask.dim() == 4            ? bias
         : type == kForBatchAndKeys ? unsqueeze(unsqueeze(bias, 1), 1)
                                    : unsqueeze(unsqueeze(bias, 0), 0);
}

}  // namespace

std::array<SlimTensor, 2> native_multi_head_attention(DeviceType on, const SlimTensor& query, const SlimTensor& key,
                                                      const SlimTensor& value, int64_t embed_dim, int64_t num_head,
                                                      const SlimTensor& qkv_weight, const SlimTensor& qkv_bias,
                                                      const SlimTensor& proj_weight, const SlimTensor& proj_bias,
                                                      const SlimTensor* mask, bool need_weights,
                                                      bool average_attn_weights, std::optional<int64_t> mask_type) {
  require(
      query.dim() == 3 && query.size(2) == embed_dim && key.sizes() == query.sizes() && value.sizes() == query.sizes(),
      "expected three tensors of [batch, length, ", embed_dim, "], got ", query, ", ", key, " and ", value);
  require(num_head > 0 && embed_dim % num_head == 0, num_head, " heads do not divide a width of ", embed_dim);
  const auto heads_of = [&](const SlimTensor& input, int64_t part) {
    const SlimTensor bias = narrow(qkv_bias, 0, part * embed_dim, embed_dim);
    const SlimTensor projected =
        cpu::fused_linear(input, narrow(qkv_weight, 0, part * embed_dim, embed_dim), &bias, {});
    return transpose(reshape(projected, Dims{query.size(0), query.size(1), num_head, embed_dim / num_head}), 1, 2);
  };
  const SlimTensor queries = heads_of(query, 0);
  const SlimTensor keys = heads_of(key, 1);
  const SlimTensor bias = mask != nullptr ? bias_for(on, *mask, mask_type, query.dtype()) : SlimTensor();
  const auto [mixed, logsumexp] = cpu::attention(
      ops::check_attention(queries, keys, heads_of(value, 2), 0, false, mask != nullptr ? &bias : nullptr, {}));
  const SlimTensor out = cpu::fused_linear(reshape(transpose(mixed, 1, 2), query.sizes()), proj_weight, &proj_bias, {});
  if (!need_weights) {
    return {out, {}};
  }
  const double scale = 1 / std::sqrt(static_cast<double>(queries.size(3)));
  SlimTensor logs =
      add_tensor(on, neg(on, unsqueeze(logsumexp, -1)), matmul(on, queries, transpose(keys, 2, 3)), scale);
  SlimTensor weights = exp(on, mask != nullptr ? add_tensor(on, logs, bias, 1) : logs);
  if (average_attn_weights) {
    weights = div_scalar(on, cpu::reduce(cpu::Reduction::Sum, weights, 1 << 1, false), num_head);
  }
  return {out, contiguous(to(weights, query.dtype(), kCpu))};
}

SlimTensor transformer_encoder_layer_fwd(DeviceType on, const SlimTensor& src, int64_t embed_dim, int64_t num_heads,
                                         const SlimTensor& qkv_weight, const SlimTensor& qkv_bias,
                                         const SlimTensor& proj_weight, const SlimTensor& proj_bias, bool use_gelu,
                                         bool norm_first, double eps, const SlimTensor& norm_weight_1,
                                         const SlimTensor& norm_bias_1, const SlimTensor& norm_weight_2,
                                         const SlimTensor& norm_bias_2, const SlimTensor& ffn_weight_1,
                                         const SlimTensor& ffn_bias_1, const SlimTensor& ffn_weight_2,
                                         const SlimTensor& ffn_bias_2, const SlimTensor* mask,
                                         std::optional<int64_t> mask_type) {
  require(src.dim() == 3, "expected [batch, length, features], got ", src);
  // x + block(x), with a layer norm before the block or after the sum.
  const auto around = [&](const SlimTensor& x, const SlimTensor& weight, const SlimTensor& bias, const auto& block) {
    const SlimTensor sum = add_tensor(on, block(norm_first ? cpu::layer_norm(x, weight, bias, eps) : x), x, 1);
    return norm_first ? sum : cpu::layer_norm(sum, weight, bias, eps);
  };
  const SlimTensor attended = around(src, norm_weight_1, norm_bias_1, [&](const SlimTensor& x) {
    return native_multi_head_attention(on, x, x, x, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias,
                                       mask, false, false, mask_type)[0];
  });
  return around(attended, norm_weight_2, norm_bias_2, [&](const SlimTensor& x) {
    const cpu::Activation activation = use_gelu ? cpu::Activation{cpu::Activation::Gelu} : cpu::kRelu;
    return cpu::fused_linear(cpu::fused_linear(x, ffn_weight_1, &ffn_bias_1, {activation}), ffn_weight_2, &ffn_bias_2,
                             {});
  });
}

}  // namespace slim::composite
