// The CPU operators that compiled models call, with libtorch's signatures, meaning and output strides.
//
// Tensor arguments are borrowed, and the caller owns each result. An optional argument is a pointer that may be
// null. An `out` must have the result's sizes and dtype already. Indices are checked. All of these are thread-safe.
#pragma once

#include "slimtensor/ops_cpu_basic.h"
#include "slimtensor/ops_cpu_frozen.h"
#include "slimtensor/ops_cpu_indexing.h"
#include "slimtensor/ops_cpu_layers.h"
#include "slimtensor/ops_cpu_random.h"
#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

SLIM_API AOTITorchError aoti_torch_cpu_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2);
SLIM_API AOTITorchError aoti_torch_cpu_bmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2);
SLIM_API AOTITorchError aoti_torch_cpu_addmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat1,
                                                 AtenTensorHandle mat2, double beta, double alpha);
SLIM_API AOTITorchError aoti_torch_cpu_baddbmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle batch1,
                                                   AtenTensorHandle batch2, double beta, double alpha);

SLIM_API AOTITorchError aoti_torch_cpu_convolution(AtenTensorHandle input, AtenTensorHandle weight,
                                                   AtenTensorHandle* bias, const int64_t* stride, int64_t stride_len_,
                                                   const int64_t* padding, int64_t padding_len_,
                                                   const int64_t* dilation, int64_t dilation_len_, int32_t transposed,
                                                   const int64_t* output_padding, int64_t output_padding_len_,
                                                   int64_t groups, AtenTensorHandle* ret0);

// ret0 is the result, and ret1 each query's logsumexp. dropout_p must be 0.
SLIM_API AOTITorchError aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, double dropout_p, int32_t is_causal,
    AtenTensorHandle* attn_mask, double* scale, AtenTensorHandle* ret0, AtenTensorHandle* ret1);

// The instruction set that these operators use: "avx512", "avx2" or "portable". The environment variable
// SLIMTENSOR_CPU_ISA can name a lower one; if it names none of them, the result is null and the operators fail.
SLIM_API const char* slim_cpu_isa(void);

SLIM_EXTERN_C_END
