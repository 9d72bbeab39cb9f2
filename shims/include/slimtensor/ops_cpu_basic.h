// Views, copies and elementwise arithmetic, which compiled code calls mostly for complex numbers.
// The conventions are those of ops_cpu.h.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// Views, but for a reshape that the strides do not allow.
SLIM_API AOTITorchError aoti_torch_cpu_view_dtype(AtenTensorHandle self, int32_t dtype, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_view_as_real(AtenTensorHandle self, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_view_as_complex(AtenTensorHandle self, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_reshape(AtenTensorHandle self, const int64_t* shape, int64_t shape_len_,
                                               AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_permute(AtenTensorHandle self, const int64_t* dims, int64_t dims_len_,
                                               AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_squeeze_dim(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_slice_Tensor(AtenTensorHandle self, int64_t dim, int64_t* start, int64_t* end,
                                                    int64_t step, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_narrow(AtenTensorHandle self, int64_t dim, int64_t start, int64_t length,
                                              AtenTensorHandle* ret0);

SLIM_API AOTITorchError aoti_torch_cpu_cat(const AtenTensorHandle* tensors, int64_t tensors_len_, int64_t dim,
                                           AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_fill__Scalar(AtenTensorHandle self, double value);

SLIM_API AOTITorchError aoti_torch_cpu_add_Tensor(AtenTensorHandle self, AtenTensorHandle other, double alpha,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_add_Scalar(AtenTensorHandle self, double other, double alpha,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mul_Tensor(AtenTensorHandle self, AtenTensorHandle other,
                                                  AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_mul_Scalar(AtenTensorHandle self, double other, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_pow_Tensor_Tensor(AtenTensorHandle self, AtenTensorHandle exponent,
                                                         AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_pow_Tensor_Scalar(AtenTensorHandle self, double exponent,
                                                         AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_pow_Scalar(double self, AtenTensorHandle exponent, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_abs(AtenTensorHandle self, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_angle(AtenTensorHandle self, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_polar(AtenTensorHandle magnitude, AtenTensorHandle angle,
                                             AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_aten_subtract_Tensor(AtenTensorHandle self, AtenTensorHandle other, double alpha,
                                                        AtenTensorHandle* ret0);

// For any device.
SLIM_API AOTITorchError aoti_torch_aten_narrow(AtenTensorHandle self, int64_t dim, int64_t start, int64_t length,
                                               AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_aten_fill__Scalar(AtenTensorHandle self, double value);
SLIM_API AOTITorchError aoti_torch_aten_full(const int64_t* size, int64_t size_len_, double fill_value, int32_t* dtype,
                                             int32_t* layout, int32_t* device, int32_t device_index_,
                                             int32_t* pin_memory, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_aten_new_empty(AtenTensorHandle self, const int64_t* size, int64_t size_len_,
                                                  int32_t* dtype, int32_t* layout, int32_t* device,
                                                  int32_t device_index_, int32_t* pin_memory, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_aten_new_zeros(AtenTensorHandle self, const int64_t* size, int64_t size_len_,
                                                  int32_t* dtype, int32_t* layout, int32_t* device,
                                                  int32_t device_index_, int32_t* pin_memory, AtenTensorHandle* ret0);

SLIM_EXTERN_C_END
