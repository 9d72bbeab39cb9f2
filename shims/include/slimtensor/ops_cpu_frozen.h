// The fused CPU operators of frozen models. A weight may have the mkldnn layout, or be strided.
// The conventions are those of ops_cpu.h.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// `attr` names the activation: none, relu, leaky_relu, hardtanh, sigmoid, hardsigmoid, swish, hardswish, tanh or gelu.
SLIM_API AOTITorchError aoti_torch_cpu__linear_pointwise(AtenTensorHandle input, AtenTensorHandle weight,
                                                         AtenTensorHandle* bias, const char* attr,
                                                         const double** scalars, int64_t scalars_len_,
                                                         const char** algorithm, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise(
    AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias, const int64_t* padding,
    int64_t padding_len_, const int64_t* stride, int64_t stride_len_, const int64_t* dilation, int64_t dilation_len_,
    int64_t groups, const char* attr, const double** scalars, int64_t scalars_len_, const char** algorithm,
    AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mkldnn__convolution_transpose_pointwise(
    AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias, const int64_t* padding,
    int64_t padding_len_, const int64_t* output_padding, int64_t output_padding_len_, const int64_t* stride,
    int64_t stride_len_, const int64_t* dilation, int64_t dilation_len_, int64_t groups, const char* attr,
    const double** scalars, int64_t scalars_len_, const char** algorithm, AtenTensorHandle* ret0);

// These add or subtract `other` before any activation. The last writes over `other`, and returns it.
SLIM_API AOTITorchError aoti_torch_cpu__linear_pointwise_binary(AtenTensorHandle input, AtenTensorHandle other,
                                                                AtenTensorHandle weight, AtenTensorHandle* bias,
                                                                const char* attr, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise_binary(
    AtenTensorHandle input, AtenTensorHandle other, AtenTensorHandle weight, AtenTensorHandle* bias,
    const int64_t* padding, int64_t padding_len_, const int64_t* stride, int64_t stride_len_, const int64_t* dilation,
    int64_t dilation_len_, int64_t groups, const char* binary_attr, double* alpha, const char** unary_attr,
    const double** unary_scalars, int64_t unary_scalars_len_, const char** unary_algorithm, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise_binary_(
    AtenTensorHandle other, AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias,
    const int64_t* padding, int64_t padding_len_, const int64_t* stride, int64_t stride_len_, const int64_t* dilation,
    int64_t dilation_len_, int64_t groups, const char* binary_attr, double* alpha, const char** unary_attr,
    const double** unary_scalars, int64_t unary_scalars_len_, const char** unary_algorithm, AtenTensorHandle* ret0);

// MKL's packed `weight` is not read.
SLIM_API AOTITorchError aoti_torch_cpu__mkl_linear(AtenTensorHandle input, AtenTensorHandle weight,
                                                   AtenTensorHandle plain_weight, AtenTensorHandle* bias,
                                                   int64_t prepack_batch_size, AtenTensorHandle* ret0);

SLIM_EXTERN_C_END
