// The CPU operators that draw random numbers, from the sequence that slim_manual_seed() starts. A generator must be
// null. The conventions are those of ops_cpu.h.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

SLIM_API AOTITorchError aoti_torch_cpu_rand(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                            int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                            AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_rand_generator(const int64_t* size, int64_t size_len_,
                                                      AtenGeneratorHandle* generator, int32_t* dtype, int32_t* layout,
                                                      int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                                      AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_rand_like(AtenTensorHandle self, int32_t* dtype, int32_t* layout,
                                                 int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                                 int32_t* memory_format, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_rand_like_generator(AtenTensorHandle self, AtenGeneratorHandle* generator,
                                                           int32_t* dtype, int32_t* layout, int32_t* device,
                                                           int32_t device_index_, int32_t* pin_memory,
                                                           int32_t* memory_format, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randn(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                             int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                             AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randn_generator(const int64_t* size, int64_t size_len_,
                                                       AtenGeneratorHandle* generator, int32_t* dtype, int32_t* layout,
                                                       int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                                       AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randn_like(AtenTensorHandle self, int32_t* dtype, int32_t* layout,
                                                  int32_t* device, int32_t device_index_, int32_t* pin_memory,
                                                  int32_t* memory_format, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randn_like_generator(AtenTensorHandle self, AtenGeneratorHandle* generator,
                                                            int32_t* dtype, int32_t* layout, int32_t* device,
                                                            int32_t device_index_, int32_t* pin_memory,
                                                            int32_t* memory_format, AtenTensorHandle* ret0);

SLIM_API AOTITorchError aoti_torch_cpu_randint(int64_t high, const int64_t* size, int64_t size_len_, int32_t* dtype,
                                               int32_t* layout, int32_t* device, int32_t device_index_,
                                               int32_t* pin_memory, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randint_generator(int64_t high, const int64_t* size, int64_t size_len_,
                                                         AtenGeneratorHandle* generator, int32_t* dtype,
                                                         int32_t* layout, int32_t* device, int32_t device_index_,
                                                         int32_t* pin_memory, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randint_low(int64_t low, int64_t high, const int64_t* size, int64_t size_len_,
                                                   int32_t* dtype, int32_t* layout, int32_t* device,
                                                   int32_t device_index_, int32_t* pin_memory, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randint_low_out(AtenTensorHandle out, int64_t low, int64_t high,
                                                       const int64_t* size, int64_t size_len_);
SLIM_API AOTITorchError aoti_torch_cpu_randint_like(AtenTensorHandle self, int64_t high, int32_t* dtype,
                                                    int32_t* layout, int32_t* device, int32_t device_index_,
                                                    int32_t* pin_memory, int32_t* memory_format,
                                                    AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randint_like_low_dtype(AtenTensorHandle self, int64_t low, int64_t high,
                                                              int32_t* dtype, int32_t* layout, int32_t* device,
                                                              int32_t device_index_, int32_t* pin_memory,
                                                              int32_t* memory_format, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_randperm(int64_t n, int32_t* dtype, int32_t* layout, int32_t* device,
                                                int32_t device_index_, int32_t* pin_memory, AtenTensorHandle* ret0);

SLIM_API AOTITorchError aoti_torch_cpu_uniform(AtenTensorHandle self, double from, double to,
                                               AtenGeneratorHandle* generator, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_normal_functional(AtenTensorHandle self, double mean, double deviation,
                                                         AtenGeneratorHandle* generator, AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_exponential(AtenTensorHandle self, double lambd, AtenGeneratorHandle* generator,
                                                   AtenTensorHandle* ret0);
SLIM_API AOTITorchError aoti_torch_cpu_bernoulli__float(AtenTensorHandle self, double p,
                                                        AtenGeneratorHandle* generator);
SLIM_API AOTITorchError aoti_torch_cpu_bernoulli__Tensor(AtenTensorHandle self, AtenTensorHandle p,
                                                         AtenGeneratorHandle* generator);
SLIM_API AOTITorchError aoti_torch_cpu_native_dropout(AtenTensorHandle input, double p, int32_t* train,
                                                      AtenTensorHandle* ret0, AtenTensorHandle* ret1);

SLIM_EXTERN_C_END
