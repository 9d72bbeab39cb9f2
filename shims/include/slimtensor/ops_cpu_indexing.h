// The CPU operators that index, sort, search and scan.
// The conventions are those of ops_cpu.h.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// A null index keeps its dimension whole. Masks are bool or uint8.
SLIM_API AOTITorchError aoti_torch_cpu_index_Tensor(AtenTensorHandle self, const AtenTensorHandle** indices,
                                                    int64_t indices_len_, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_index_put(AtenTensorHandle self, const AtenTensorHandle** indices,
                                                 int64_t indices_len_, AtenTensorHandle values, int32_t accumulate,
                                                 AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_index_reduce(AtenTensorHandle self, int64_t dim, AtenTensorHandle index,
                                                    AtenTensorHandle source, const char* reduce, int32_t include_self,
                                                    AtenTensorHandle* ret0);

// `out` may be `self`. Indices are not negative.
SLIM_API AOTITorchError aoti_torch_cpu_scatter_src_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                       AtenTensorHandle index, AtenTensorHandle src);
SLIM_API AOTITorchError aoti_torch_cpu_scatter_value_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                         AtenTensorHandle index, double value);
SLIM_API AOTITorchError aoti_torch_cpu_scatter_reduce_two_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                              AtenTensorHandle index, AtenTensorHandle src,
                                                              const char* reduce, int32_t include_self);

SLIM_API AOTITorchError aoti_torch_cpu_nonzero(AtenTensorHandle self, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_nonzero_static(AtenTensorHandle self, int64_t size, int64_t fill_value,
                                                      AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_masked_select(AtenTensorHandle self, AtenTensorHandle mask,
                                                     AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_masked_scatter(AtenTensorHandle self, AtenTensorHandle mask,
                                                      AtenTensorHandle source, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_repeat_interleave_Tensor(AtenTensorHandle repeats, int64_t* output_size,
                                                                AtenTensorHandle* ret0);

// ret0 has the values, and ret1 their indices. All are sorted and stable, whatever is asked.
SLIM_API AOTITorchError aoti_torch_cpu_sort(AtenTensorHandle self, int64_t dim, int32_t descending,
                                            AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_sort_stable(AtenTensorHandle self, int32_t* stable, int64_t dim,
                                                   int32_t descending, AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_topk(AtenTensorHandle self, int64_t k, int64_t dim, int32_t largest,
                                            int32_t sorted, AtenTensorHandle* ret0, AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_kthvalue(AtenTensorHandle self, int64_t k, int64_t dim, int32_t keepdim,
                                                AtenTensorHandle* ret0, AtenTensorHandle* ret1);

SLIM_API AOTITorchError aoti_torch_cpu_searchsorted_Tensor(AtenTensorHandle sorted_sequence, AtenTensorHandle self,
                                                           int32_t out_int32, int32_t right, const char** side,
                                                           AtenTensorHandle* sorter, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_searchsorted_Scalar(AtenTensorHandle sorted_sequence, double self,
                                                           int32_t out_int32, int32_t right, const char** side,
                                                           AtenTensorHandle* sorter, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_bucketize_Tensor(AtenTensorHandle self, AtenTensorHandle boundaries,
                                                        int32_t out_int32, int32_t right, AtenTensorHandle* ret0);

SLIM_API AOTITorchError aoti_torch_cpu_cumsum(AtenTensorHandle self, int64_t dim, int32_t* dtype,
                                              AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_cumprod(AtenTensorHandle self, int64_t dim, int32_t* dtype,
                                               AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_logcumsumexp(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_cummax(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0,
                                              AtenTensorHandle* ret1);
SLIM_API AOTITorchError aoti_torch_cpu_cummin(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0,
                                              AtenTensorHandle* ret1);

SLIM_EXTERN_C_END
