#include "entries/attention.h"

#include "core/copy.h"
#include "core/views.h"
#include "cpu/ops/ops.h"
#include "cuda/ops/attention.h"

namespace slim::composite {
namespace {

using Variant = cuda::AttentionKind;
using Options = cuda::AttentionOptions;
using Optional = const SlimTensor*;
enum class Order : uint8_t { HeadsFirst, SequenceFirst };

void refuse(std::initializer_list<std::pair<const char*, bool>> features) {
  for (const auto& [feature, asked] : features) {
    if (asked) {
      fail(ErrorKind::Unsupported, feature, " are not supported");
    }
  }
}

std::array<SlimTensor, 2> attend(Order order, const SlimTensor& query, const SlimTensor& key, const SlimTensor& value,
                                 Optional bias, double dropout, bool causal, std::optional<double> scale,
                                 const Options& options) {
  const auto ordered = [&](const SlimTensor& tensor) {
    return order == Order::SequenceFirst && tensor.dim() == 4 ? transpose(tensor, 1, 2) : tensor;
  };
  const auto [out, logsumexp] = cuda::attention(
      ops::check_attention(ordered(query), ordered(key), ordered(value), dropout, causal, bias, scale), options);
  return {ordered(out), logsumexp};
}

// The state of a dropout that did not happen.
SlimTensor unused(const Dims& sizes, DType dtype) {
  SlimTensor state = empty(sizes, dtype);
  zero(state);
  return state;
}

SlimTensor no_mask(const SlimTensor& out) { return empty({0}, out.dtype(), out.device()); }

using NineResults =
    std::tuple<SlimTensor, SlimTensor, SlimTensor, SlimTensor, int64_t, int64_t, SlimTensor, SlimTensor, SlimTensor>;

}  // namespace

std::array<SlimTensor, 2> scaled_dot_product_flash_attention_for_cpu(DeviceType, const SlimTensor& query,
                                                                     const SlimTensor& key, const SlimTensor& value,
                                                                     double dropout_p, bool is_causal,
                                                                     Optional attn_mask, std::optional<double> scale) {
  return cpu::attention(ops::check_attention(query, key, value, dropout_p, is_causal, attn_mask, scale));
}

NineResults scaled_dot_product_flash_attention(DeviceType, const SlimTensor& query, const SlimTensor& key,
                                               const SlimTensor& value, double dropout_p, bool is_causal,
                                               bool return_debug_mask, std::optional<double> scale) {
  refuse({{"debug masks", return_debug_mask}});
  const auto [out, logsumexp] = attend(Order::HeadsFirst, query, key, value, nullptr, dropout_p, is_causal, scale,
                                       {.kind = Variant::Flash, .ends_aligned = true});
  return {
      out,         logsumexp, {}, {}, query.size(2), key.size(2), unused({2}, DType::UInt64), unused({}, DType::UInt64),
      no_mask(out)};
}

std::array<SlimTensor, 4> scaled_dot_product_efficient_attention(DeviceType, const SlimTensor& query,
                                                                 const SlimTensor& key, const SlimTensor& value,
                                                                 Optional attn_bias, bool compute_log_sumexp,
                                                                 double dropout_p, bool is_causal,
                                                                 std::optional<double> scale) {
  const auto [out, logsumexp] = attend(Order::HeadsFirst, query, key, value, attn_bias, dropout_p, is_causal, scale,
                                       {Variant::Efficient, compute_log_sumexp});
  return {out, logsumexp, unused({}, DType::Int64), unused({}, DType::Int64)};
}

NineResults scaled_dot_product_cudnn_attention(DeviceType, const SlimTensor& query, const SlimTensor& key,
                                               const SlimTensor& value, Optional attn_bias, bool, double dropout_p,
                                               bool is_causal, bool return_debug_mask, std::optional<double> scale) {
  refuse({{"debug masks", return_debug_mask}});
  const auto [out, logsumexp] =
      attend(Order::HeadsFirst, query, key, value, attn_bias, dropout_p, is_causal, scale, {Variant::Cudnn});
  return {out, logsumexp, {}, {}, query.size(2), key.size(2), unused({}, DType::Int64), unused({}, DType::Int64), {}};
}

std::array<SlimTensor, 5> flash_attention_forward(DeviceType, const SlimTensor& query, const SlimTensor& key,
                                                  const SlimTensor& value, Optional cum_seq_q, Optional cum_seq_k,
                                                  int64_t, int64_t, double dropout_p, bool is_causal,
                                                  bool return_debug_mask, std::optional<double> scale,
                                                  std::optional<int64_t> window_size_left,
                                                  std::optional<int64_t> window_size_right, Optional seqused_k,
                                                  Optional alibi_slopes) {
  refuse({{"packed sequences", cum_seq_q || cum_seq_k || seqused_k},
          {"ALiBi slopes", alibi_slopes},
          {"debug masks", return_debug_mask}});
  const Options options{Variant::Flash, true, true, window_size_left.value_or(-1), window_size_right.value_or(-1)};
  const auto [out, logsumexp] =
      attend(Order::SequenceFirst, query, key, value, nullptr, dropout_p, is_causal, scale, options);
  return {out, logsumexp, unused({2}, DType::UInt64), unused({}, DType::UInt64), no_mask(out)};
}

std::array<SlimTensor, 5> flash_attention_forward_v2(
    DeviceType on, const SlimTensor& query, const SlimTensor& key, const SlimTensor& value, Optional cum_seq_q,
    Optional cum_seq_k, int64_t max_q, int64_t max_k, double dropout_p, bool is_causal, bool return_debug_mask,
    std::optional<double> scale, std::optional<int64_t> window_size_left, std::optional<int64_t> window_size_right,
    Optional seqused_k, Optional alibi_slopes, Optional block_table, std::optional<int64_t>) {
  refuse({{"paged caches", block_table}});
  return flash_attention_forward(on, query, key, value, cum_seq_q, cum_seq_k, max_q, max_k, dropout_p, is_causal,
                                 return_debug_mask, scale, window_size_left, window_size_right, seqused_k,
                                 alibi_slopes);
}

std::tuple<SlimTensor, SlimTensor, SlimTensor, SlimTensor, int64_t, int64_t> efficient_attention_forward(
    DeviceType, const SlimTensor& query, const SlimTensor& key, const SlimTensor& value, Optional bias,
    Optional cu_seqlens_q, Optional cu_seqlens_k, std::optional<int64_t>, std::optional<int64_t>, double dropout_p,
    int64_t custom_mask_type, bool compute_log_sumexp, std::optional<double> scale, Optional seqlen_k,
    std::optional<int64_t> window_size) {
  refuse({{"packed sequences", cu_seqlens_q || cu_seqlens_k || seqlen_k}});
  require(custom_mask_type >= 0 && custom_mask_type <= 2, "the mask type must be 0, 1 or 2, got ", custom_mask_type);
  const int64_t window = window_size.value_or(0);
  refuse({{"windows without a causal mask", window > 0 && custom_mask_type == 0}});
  const Options options{Variant::Efficient, compute_log_sumexp, custom_mask_type == 2, window > 0 ? window - 1 : -1};
  const auto [out, logsumexp] =
      attend(Order::SequenceFirst, query, key, value, bias, dropout_p, custom_mask_type != 0, scale, options);
  return {out, logsumexp, unused({}, DType::Int64), unused({}, DType::Int64), query.size(1), key.size(1)};
}

}  // namespace slim::composite
