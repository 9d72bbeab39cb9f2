#include "abi/cuda_operands.h"
#include "core/copy.h"
#include "core/views.h"
#include "cuda/ops/attention.h"
#include "slimtensor/ops_cuda.h"

using namespace slim;
using namespace slim::abi;

namespace {

using Kind = cuda::AttentionKind;
using Options = cuda::AttentionOptions;
enum class Order : uint8_t { HeadsFirst, SequenceFirst };

void refuse(std::initializer_list<std::pair<const char*, bool>> features) {
  for (const auto& [feature, asked] : features) {
    if (asked) {
      fail(ErrorKind::Unsupported, feature, " are not supported");
    }
  }
}

std::array<SlimTensor, 2> attend(Order order, AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value,
                                 const AtenTensorHandle* bias, double dropout, bool causal, const double* scale,
                                 const Options& options) {
  const auto ordered = [&](const SlimTensor& tensor) {
    return order == Order::SequenceFirst && tensor.dim() == 4 ? transpose(tensor, 1, 2) : tensor;
  };
  const auto [out, logsumexp] =
      cuda::attention(ops::check_attention(ordered(on_gpu(query)), ordered(on_gpu(key)), ordered(on_gpu(value)),
                                           dropout, causal, optional_on_gpu(bias), optional_of(scale)),
                      options);
  return {ordered(out), logsumexp};
}

// The state of a dropout that did not happen.
SlimTensor unused(const Dims& sizes, DType dtype) {
  SlimTensor state = empty(sizes, dtype);
  zero(state);
  return state;
}

SlimTensor no_mask(const SlimTensor& out) { return empty({0}, out.dtype(), out.device()); }

// Writes all the results that are asked for, or none.
void give(std::initializer_list<std::pair<AtenTensorHandle*, SlimTensor>> results) {
  std::vector<OwnedHandle> handles;
  handles.reserve(results.size());
  for (const auto& [slot, tensor] : results) {
    handles.emplace_back(slot != nullptr ? new_handle(SlimTensor(tensor)) : nullptr);
  }
  auto handle = handles.begin();
  for (const auto& [slot, tensor] : results) {
    if (slot != nullptr) {
      *slot = handle->release();
    }
    ++handle;
  }
}

void give_size(int64_t* slot, AtenTensorHandle tensor, int64_t dim) {
  if (slot != nullptr) {
    *slot = unwrap(tensor).size(dim);
  }
}

void flash_forward(AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value,
                   std::array<const AtenTensorHandle*, 3> lengths, double dropout, bool causal, bool debug,
                   const double* scale, std::array<const int64_t*, 2> window, const AtenTensorHandle* slopes,
                   std::array<AtenTensorHandle*, 5> results) {
  refuse({{"packed sequences", std::ranges::any_of(lengths, optional_on_gpu)},
          {"ALiBi slopes", optional_on_gpu(slopes)},
          {"debug masks", debug}});
  const Options options{Kind::Flash, true, true, optional_of(window[0]).value_or(-1),
                        optional_of(window[1]).value_or(-1)};
  const auto [out, logsumexp] =
      attend(Order::SequenceFirst, query, key, value, nullptr, dropout, causal, scale, options);
  give({{results[0], out},
        {results[1], logsumexp},
        {results[2], unused({2}, DType::UInt64)},
        {results[3], unused({}, DType::UInt64)},
        {results[4], no_mask(out)}});
}

}  // namespace

AOTITorchError aoti_torch_cuda__scaled_dot_product_flash_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2,
    AtenTensorHandle* ret3, int64_t* ret4, int64_t* ret5, AtenTensorHandle* ret6, AtenTensorHandle* ret7,
    AtenTensorHandle* ret8) {
  return guarded([&] {
    refuse({{"debug masks", return_debug_mask != 0}});
    const auto [out, logsumexp] = attend(Order::HeadsFirst, query, key, value, nullptr, dropout_p, is_causal != 0,
                                         scale, {.kind = Kind::Flash, .ends_aligned = true});
    give({{ret0, out},
          {ret1, logsumexp},
          {ret2, {}},
          {ret3, {}},
          {ret6, unused({2}, DType::UInt64)},
          {ret7, unused({}, DType::UInt64)},
          {ret8, no_mask(out)}});
    give_size(ret4, query, 2);
    give_size(ret5, key, 2);
  });
}

AOTITorchError aoti_torch_cuda__scaled_dot_product_efficient_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* attn_bias,
    int32_t compute_log_sumexp, double dropout_p, int32_t is_causal, double* scale, AtenTensorHandle* ret0,
    AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3) {
  return guarded([&] {
    const auto [out, logsumexp] = attend(Order::HeadsFirst, query, key, value, attn_bias, dropout_p, is_causal != 0,
                                         scale, {Kind::Efficient, compute_log_sumexp != 0});
    give({{ret0, out}, {ret1, logsumexp}, {ret2, unused({}, DType::Int64)}, {ret3, unused({}, DType::Int64)}});
  });
}

AOTITorchError aoti_torch_cuda__scaled_dot_product_cudnn_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* attn_bias,
    int32_t /*compute_log_sumexp*/, double dropout_p, int32_t is_causal, int32_t return_debug_mask, double* scale,
    AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3, int64_t* ret4,
    int64_t* ret5, AtenTensorHandle* ret6, AtenTensorHandle* ret7, AtenTensorHandle* ret8) {
  return guarded([&] {
    refuse({{"debug masks", return_debug_mask != 0}});
    const auto [out, logsumexp] =
        attend(Order::HeadsFirst, query, key, value, attn_bias, dropout_p, is_causal != 0, scale, {Kind::Cudnn});
    give({{ret0, out},
          {ret1, logsumexp},
          {ret2, {}},
          {ret3, {}},
          {ret6, unused({}, DType::Int64)},
          {ret7, unused({}, DType::Int64)},
          {ret8, {}}});
    give_size(ret4, query, 2);
    give_size(ret5, key, 2);
  });
}

AOTITorchError aoti_torch_cuda__flash_attention_forward(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* cum_seq_q,
    AtenTensorHandle* cum_seq_k, int64_t /*max_q*/, int64_t /*max_k*/, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, int64_t* window_size_left, int64_t* window_size_right,
    AtenTensorHandle* seqused_k, AtenTensorHandle* alibi_slopes, AtenTensorHandle* ret0, AtenTensorHandle* ret1,
    AtenTensorHandle* ret2, AtenTensorHandle* ret3, AtenTensorHandle* ret4) {
  return guarded([&] {
    flash_forward(query, key, value, {cum_seq_q, cum_seq_k, seqused_k}, dropout_p, is_causal != 0,
                  return_debug_mask != 0, scale, {window_size_left, window_size_right}, alibi_slopes,
                  {ret0, ret1, ret2, ret3, ret4});
  });
}

AOTITorchError aoti_torch_cuda__flash_attention_forward_v2(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* cum_seq_q,
    AtenTensorHandle* cum_seq_k, int64_t /*max_q*/, int64_t /*max_k*/, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, int64_t* window_size_left, int64_t* window_size_right,
    AtenTensorHandle* seqused_k, AtenTensorHandle* alibi_slopes, AtenTensorHandle* block_table, int64_t* /*num_splits*/,
    AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3,
    AtenTensorHandle* ret4) {
  return guarded([&] {
    refuse({{"paged caches", optional_on_gpu(block_table)}});
    flash_forward(query, key, value, {cum_seq_q, cum_seq_k, seqused_k}, dropout_p, is_causal != 0,
                  return_debug_mask != 0, scale, {window_size_left, window_size_right}, alibi_slopes,
                  {ret0, ret1, ret2, ret3, ret4});
  });
}

AOTITorchError aoti_torch_cuda__efficient_attention_forward(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* bias,
    AtenTensorHandle* cu_seqlens_q, AtenTensorHandle* cu_seqlens_k, int64_t* /*max_seqlen_q*/,
    int64_t* /*max_seqlen_k*/, double dropout_p, int64_t custom_mask_type, int32_t compute_log_sumexp, double* scale,
    AtenTensorHandle* seqlen_k, int64_t* window_size, AtenTensorHandle* ret0, AtenTensorHandle* ret1,
    AtenTensorHandle* ret2, AtenTensorHandle* ret3, int64_t* ret4, int64_t* ret5) {
  return guarded([&] {
    refuse({{"packed sequences",
             optional_on_gpu(cu_seqlens_q) || optional_on_gpu(cu_seqlens_k) || optional_on_gpu(seqlen_k)}});
    require(custom_mask_type >= 0 && custom_mask_type <= 2, "the mask type must be 0, 1 or 2, got ", custom_mask_type);
    const int64_t window = optional_of(window_size).value_or(0);
    refuse({{"windows without a causal mask", window > 0 && custom_mask_type == 0}});
    const Options options{Kind::Efficient, compute_log_sumexp != 0, custom_mask_type == 2,
                          window > 0 ? window - 1 : -1};
    const auto [out, logsumexp] =
        attend(Order::SequenceFirst, query, key, value, bias, dropout_p, custom_mask_type != 0, scale, options);
    give({{ret0, out}, {ret1, logsumexp}, {ret2, unused({}, DType::Int64)}, {ret3, unused({}, DType::Int64)}});
    give_size(ret4, query, 1);
    give_size(ret5, key, 1);
  });
}
