// The CUDA operators that compiled models call, with libtorch's signatures, meaning and output strides.
//
// Tensor arguments are borrowed, and the caller owns each result. An optional argument is a pointer that may be
// null. An `out` must have the result's sizes and dtype. Work is queued on the current stream of the tensors' device.
// All of these are thread-safe.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// ---- Matrix products and convolution. These need cuBLAS.

SLIM_API AOTITorchError aoti_torch_cuda_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2);
SLIM_API AOTITorchError aoti_torch_cuda_bmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2);
SLIM_API AOTITorchError aoti_torch_cuda_addmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat1,
                                                  AtenTensorHandle mat2, double beta, double alpha);
SLIM_API AOTITorchError aoti_torch_cuda_baddbmm_out(AtenTensorHandle out, AtenTensorHandle self,
                                                    AtenTensorHandle batch1, AtenTensorHandle batch2, double beta,
                                                    double alpha);
SLIM_API AOTITorchError aoti_torch_cuda_convolution(AtenTensorHandle input, AtenTensorHandle weight,
                                                    AtenTensorHandle* bias, const int64_t* stride, int64_t stride_len_,
                                                    const int64_t* padding, int64_t padding_len_,
                                                    const int64_t* dilation, int64_t dilation_len_, int32_t transposed,
                                                    const int64_t* output_padding, int64_t output_padding_len_,
                                                    int64_t groups, AtenTensorHandle* ret0);

// Lets them round float32 factors to TF32, on all threads. It is off at first.
SLIM_API AOTITorchError slim_cuda_allow_tf32(int32_t allowed);

// ---- Attention. ret0 is the result, and ret1 each query's logsumexp. The other results serve training, and hold no
// data. Any result's pointer may be null. Dropout, debug masks, packed sequences, paging and ALiBi are refused.

// On [batch, heads, sequence, depth]. Flash attention's causal mask ends at the last key; the others' starts at the
// first.
SLIM_API AOTITorchError aoti_torch_cuda__scaled_dot_product_flash_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2,
    AtenTensorHandle* ret3, int64_t* ret4, int64_t* ret5, AtenTensorHandle* ret6, AtenTensorHandle* ret7,
    AtenTensorHandle* ret8);
SLIM_API AOTITorchError aoti_torch_cuda__scaled_dot_product_efficient_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* attn_bias,
    int32_t compute_log_sumexp, double dropout_p, int32_t is_causal, double* scale, AtenTensorHandle* ret0,
    AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3);
SLIM_API AOTITorchError aoti_torch_cuda__scaled_dot_product_cudnn_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* attn_bias,
    int32_t compute_log_sumexp, double dropout_p, int32_t is_causal, int32_t return_debug_mask, double* scale,
    AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3, int64_t* ret4,
    int64_t* ret5, AtenTensorHandle* ret6, AtenTensorHandle* ret7, AtenTensorHandle* ret8);

// On [batch, sequence, heads, depth].
SLIM_API AOTITorchError aoti_torch_cuda__flash_attention_forward(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* cum_seq_q,
    AtenTensorHandle* cum_seq_k, int64_t max_q, int64_t max_k, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, int64_t* window_size_left, int64_t* window_size_right,
    AtenTensorHandle* seqused_k, AtenTensorHandle* alibi_slopes, AtenTensorHandle* ret0, AtenTensorHandle* ret1,
    AtenTensorHandle* ret2, AtenTensorHandle* ret3, AtenTensorHandle* ret4);
SLIM_API AOTITorchError aoti_torch_cuda__flash_attention_forward_v2(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* cum_seq_q,
    AtenTensorHandle* cum_seq_k, int64_t max_q, int64_t max_k, double dropout_p, int32_t is_causal,
    int32_t return_debug_mask, double* scale, int64_t* window_size_left, int64_t* window_size_right,
    AtenTensorHandle* seqused_k, AtenTensorHandle* alibi_slopes, AtenTensorHandle* block_table, int64_t* num_splits,
    AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3,
    AtenTensorHandle* ret4);
SLIM_API AOTITorchError aoti_torch_cuda__efficient_attention_forward(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* bias,
    AtenTensorHandle* cu_seqlens_q, AtenTensorHandle* cu_seqlens_k, int64_t* max_seqlen_q, int64_t* max_seqlen_k,
    double dropout_p, int64_t custom_mask_type, int32_t compute_log_sumexp, double* scale, AtenTensorHandle* seqlen_k,
    int64_t* window_size, AtenTensorHandle* ret0, AtenTensorHandle* ret1, AtenTensorHandle* ret2,
    AtenTensorHandle* ret3, int64_t* ret4, int64_t* ret5);

// ---- Sorting and scans. Sorting is always stable, and topk always sorted. nonzero waits for the stream.

SLIM_API AOTITorchError aoti_torch_cuda_sort(AtenTensorHandle self, int64_t dim, int32_t descending,
                                             AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cuda_sort_stable(AtenTensorHandle self, int32_t* stable, int64_t dim,
                                                    int32_t descending, AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cuda_topk(AtenTensorHandle self, int64_t k, int64_t dim, int32_t largest,
                                             int32_t sorted, AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cuda_cumsum(AtenTensorHandle self, int64_t dim, int32_t* dtype,
                                               AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cuda_nonzero(AtenTensorHandle self, AtenTensorHandle* ret0);

// ---- Indexing. An index out of range is a device assert.

SLIM_API AOTITorchError aoti_torch_cuda_index_Tensor(AtenTensorHandle self, const AtenTensorHandle** indices,
                                                     int64_t indices_len_, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cuda_index_put(AtenTensorHandle self, const AtenTensorHandle** indices,
                                                  int64_t indices_len_, AtenTensorHandle values, int32_t accumulate,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cuda_scatter_src_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                        AtenTensorHandle index, AtenTensorHandle src);
SLIM_API AOTITorchError aoti_torch_cuda_scatter_value_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                          AtenTensorHandle index, double value);
SLIM_API AOTITorchError aoti_torch_cuda_scatter_reduce_two_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                               AtenTensorHandle index, AtenTensorHandle src,
                                                               const char* reduce, int32_t include_self);

// ---- Random numbers

SLIM_API AOTITorchError aoti_torch_cuda_rand(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                             int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                             AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cuda_randint_low_out(AtenTensorHandle out, int64_t low, int64_t high,
                                                        const int64_t* size, int64_t size_len_);

SLIM_EXTERN_C_END
