// The CPU operators for pooling, embedding bags, LSTMs and the rarer products.
// The conventions are those of ops_cpu.h.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

SLIM_API AOTITorchError aoti_torch_cpu_avg_pool2d(AtenTensorHandle self, const int64_t* kernel_size,
                                                  int64_t kernel_size_len_, const int64_t* stride, int64_t stride_len_,
                                                  const int64_t* padding, int64_t padding_len_, int32_t ceil_mode,
                                                  int32_t count_include_pad, int64_t* divisor_override,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_avg_pool3d(AtenTensorHandle self, const int64_t* kernel_size,
                                                  int64_t kernel_size_len_, const int64_t* stride, int64_t stride_len_,
                                                  const int64_t* padding, int64_t padding_len_, int32_t ceil_mode,
                                                  int32_t count_include_pad, int64_t* divisor_override,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu__adaptive_avg_pool2d(AtenTensorHandle self, const int64_t* output_size,
                                                            int64_t output_size_len_, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu__adaptive_avg_pool3d(AtenTensorHandle self, const int64_t* output_size,
                                                            int64_t output_size_len_, AtenTensorHandle* ret0);

// ret0 has the maxima, and ret1 their positions among the pooled dimensions.
SLIM_API AOTITorchError aoti_torch_cpu_max_pool2d_with_indices(AtenTensorHandle self, const int64_t* kernel_size,
                                                               int64_t kernel_size_len_, const int64_t* stride,
                                                               int64_t stride_len_, const int64_t* padding,
                                                               int64_t padding_len_, const int64_t* dilation,
                                                               int64_t dilation_len_, int32_t ceil_mode,
                                                               AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_max_pool3d_with_indices(AtenTensorHandle self, const int64_t* kernel_size,
                                                               int64_t kernel_size_len_, const int64_t* stride,
                                                               int64_t stride_len_, const int64_t* padding,
                                                               int64_t padding_len_, const int64_t* dilation,
                                                               int64_t dilation_len_, int32_t ceil_mode,
                                                               AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_adaptive_max_pool2d(AtenTensorHandle self, const int64_t* output_size,
                                                           int64_t output_size_len_, AtenTensorHandle* ret0,
                                                           AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_adaptive_max_pool3d(AtenTensorHandle self, const int64_t* output_size,
                                                           int64_t output_size_len_, AtenTensorHandle* ret0,
                                                           AtenTensorHandle* ret1);

// ret0 is the result. The others serve only gradients.
SLIM_API AOTITorchError aoti_torch_cpu__embedding_bag(AtenTensorHandle weight, AtenTensorHandle indices,
                                                      AtenTensorHandle offsets, int32_t scale_grad_by_freq,
                                                      int64_t mode, int32_t sparse,
                                                      AtenTensorHandle* per_sample_weights, int32_t include_last_offset,
                                                      int64_t padding_idx, AtenTensorHandle* ret0,
                                                      AtenTensorHandle* ret1, AtenTensorHandle* ret2,
                                                      AtenTensorHandle* ret3);
SLIM_API AOTITorchError aoti_torch_cpu__embedding_bag_forward_only(AtenTensorHandle weight, AtenTensorHandle indices,
                                                                   AtenTensorHandle offsets, int32_t scale_grad_by_freq,
                                                                   int64_t mode, int32_t sparse,
                                                                   AtenTensorHandle* per_sample_weights,
                                                                   int32_t include_last_offset, int64_t padding_idx,
                                                                   AtenTensorHandle* ret0, AtenTensorHandle* ret1,
                                                                   AtenTensorHandle* ret2, AtenTensorHandle* ret3);

// One direction of an LSTM layer (mode 2), steps first. The results: every hidden state, the last one, the last cell
// state, and an empty workspace.
SLIM_API AOTITorchError aoti_torch_cpu_mkldnn_rnn_layer(
    AtenTensorHandle input, AtenTensorHandle weight0, AtenTensorHandle weight1, AtenTensorHandle weight2,
    AtenTensorHandle weight3, AtenTensorHandle hx, AtenTensorHandle cx, int32_t reverse, const int64_t* batch_sizes,
    int64_t batch_sizes_len_, int64_t mode, int64_t hidden_size, int64_t num_layers, int32_t has_biases,
    int32_t bidirectional, int32_t batch_first, int32_t train, AtenTensorHandle* ret0, AtenTensorHandle* ret1,
    AtenTensorHandle* ret2, AtenTensorHandle* ret3);

SLIM_API AOTITorchError aoti_torch_cpu__addmm_activation(AtenTensorHandle self, AtenTensorHandle mat1,
                                                         AtenTensorHandle mat2, double beta, double alpha,
                                                         int32_t use_gelu, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_addmv(AtenTensorHandle self, AtenTensorHandle mat, AtenTensorHandle vec,
                                             double beta, double alpha, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_addbmm(AtenTensorHandle self, AtenTensorHandle batch1, AtenTensorHandle batch2,
                                              double beta, double alpha, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu__int_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2);
SLIM_API AOTITorchError aoti_torch_cpu__weight_int8pack_mm(AtenTensorHandle self, AtenTensorHandle mat2,
                                                           AtenTensorHandle scales, AtenTensorHandle* ret0);

SLIM_EXTERN_C_END
