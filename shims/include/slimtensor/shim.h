// The part of AOTInductor's C ABI that makes, views, inspects and copies tensors, with libtorch's signatures.
//
// A function that returns AOTITorchError writes no result when it fails, and slim_last_error() has the cause.
// Argument handles are borrowed. A result handle is new, and the caller deletes it. Sizes, strides and
// offsets count elements. Calls are thread-safe, but for assigning to or deleting a handle that is in use.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// NOLINTBEGIN(modernize-*, bugprone-macro-parentheses): this is C

// These are laid out, and passed, like c10's Half, BFloat16 and complex.
typedef struct {
  uint16_t bits;
} SlimFloat16;
typedef struct {
  uint16_t bits;
} SlimBFloat16;
typedef struct {
  float real, imag;
} SlimComplex64;
typedef struct {
  double real, imag;
} SlimComplex128;

// X(name, code): int32_t aoti_torch_<name>(void) returns the code.
#define SLIM_ABI_CONSTANTS(X)           \
  X(device_type_cpu, 0)                 \
  X(device_type_cuda, 1)                \
  X(device_type_xpu, 12)                \
  X(device_type_mps, 13)                \
  X(device_type_meta, 14)               \
  X(device_type_privateuse1, 20)        \
  X(layout_strided, 0)                  \
  X(layout_sparse_coo, 1)               \
  X(layout_sparse_csr, 2)               \
  X(layout__mkldnn, 3)                  \
  X(layout_sparse_csc, 4)               \
  X(layout_sparse_bsr, 5)               \
  X(layout_sparse_bsc, 6)               \
  X(layout_jagged, 7)                   \
  X(memory_format_contiguous_format, 0) \
  X(memory_format_preserve_format, 1)   \
  X(memory_format_channels_last, 2)     \
  X(memory_format_channels_last_3d, 3)

// X(dtype, C type) for the dtypes that have aoti_torch_item_<dtype> and aoti_torch_scalar_to_tensor_<dtype>.
#define SLIM_ABI_SCALARS(X)   \
  X(bool, bool)               \
  X(uint8, uint8_t)           \
  X(uint16, uint16_t)         \
  X(uint32, uint32_t)         \
  X(uint64, uint64_t)         \
  X(int8, int8_t)             \
  X(int16, int16_t)           \
  X(int32, int32_t)           \
  X(int64, int64_t)           \
  X(float16, SlimFloat16)     \
  X(bfloat16, SlimBFloat16)   \
  X(float32, float)           \
  X(float64, double)          \
  X(complex64, SlimComplex64) \
  X(complex128, SlimComplex128)

// X(dtype) for the dtypes that have only a code.
#define SLIM_ABI_OTHER_DTYPES(X) \
  X(complex32)                   \
  X(float8_e5m2)                 \
  X(float8_e4m3fn)               \
  X(float8_e5m2fnuz)             \
  X(float8_e4m3fnuz)             \
  X(float8_e8m0fnu)              \
  X(float4_e2m1fn_x2)

#define SLIM_DECLARE(name, code) SLIM_API int32_t aoti_torch_##name(void);
SLIM_ABI_CONSTANTS(SLIM_DECLARE)
#undef SLIM_DECLARE

#define SLIM_DECLARE(dtype) SLIM_API int32_t aoti_torch_dtype_##dtype(void);
SLIM_ABI_OTHER_DTYPES(SLIM_DECLARE)
#undef SLIM_DECLARE

// item converts the only element of a tensor, and fails if it does not fit. scalar_to_tensor makes a 0-d CPU tensor.
#define SLIM_DECLARE(dtype, type)                                                        \
  SLIM_API int32_t aoti_torch_dtype_##dtype(void);                                       \
  SLIM_API AOTITorchError aoti_torch_item_##dtype(AtenTensorHandle tensor, type* value); \
  SLIM_API AOTITorchError aoti_torch_scalar_to_tensor_##dtype(type value, AtenTensorHandle* result);
SLIM_ABI_SCALARS(SLIM_DECLARE)
#undef SLIM_DECLARE

// 0, with a cause in slim_last_error(), for a code that names no dtype.
SLIM_API size_t aoti_torch_dtype_element_size(int32_t dtype);
// The release of PyTorch whose ABI this follows: major << 56 | minor << 48.
SLIM_API uint64_t aoti_torch_abi_version(void);

// Making tensors

// Owns its elements, which are not initialised.
SLIM_API AOTITorchError aoti_torch_empty_strided(int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                                 int32_t dtype, int32_t device_type, int32_t device_index,
                                                 AtenTensorHandle* result);
// The same for the CPU alone. The memory is not page-locked.
SLIM_API AOTITorchError aoti_torch_empty_strided_pinned(int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                                        int32_t dtype, int32_t device_type, int32_t device_index,
                                                        AtenTensorHandle* result);
// Views the caller's memory, which must outlive the tensor and its views. `data` may be null if there are no elements.
SLIM_API AOTITorchError aoti_torch_create_tensor_from_blob(void* data, int64_t ndim, const int64_t* sizes,
                                                           const int64_t* strides, int64_t storage_offset,
                                                           int32_t dtype, int32_t device_type, int32_t device_index,
                                                           AtenTensorHandle* result);
// The same. The layout must be strided, which has no metadata.
SLIM_API AOTITorchError aoti_torch_create_tensor_from_blob_v2(void* data, int64_t ndim, const int64_t* sizes,
                                                              const int64_t* strides, int64_t storage_offset,
                                                              int32_t dtype, int32_t device_type, int32_t device_index,
                                                              AtenTensorHandle* result, int32_t layout,
                                                              const uint8_t* opaque_metadata,
                                                              int64_t opaque_metadata_size);
// A handle to an undefined tensor, for aoti_torch_assign_tensors.
SLIM_API AOTITorchError aoti_torch_new_uninitialized_tensor(AtenTensorHandle* result);
// Accepts null. Memory is released when the last tensor that views it goes.
SLIM_API AOTITorchError aoti_torch_delete_tensor_object(AtenTensorHandle tensor);

// Views: each shares the storage of its source, keeps it alive, and must lie within it

SLIM_API AOTITorchError aoti_torch_new_tensor_handle(AtenTensorHandle self, AtenTensorHandle* result);
SLIM_API AOTITorchError aoti_torch_assign_tensors_out(AtenTensorHandle src, AtenTensorHandle* result);
// Makes the existing handle `dst` refer to src's tensor.
SLIM_API AOTITorchError aoti_torch_assign_tensors(AtenTensorHandle src, AtenTensorHandle dst);
// `offset_increment` is added to self's storage offset, and may be negative.
SLIM_API AOTITorchError aoti_torch__reinterpret_tensor(AtenTensorHandle self, int64_t ndim, const int64_t* sizes,
                                                       const int64_t* strides, int64_t offset_increment,
                                                       AtenTensorHandle* result);
// Keeps self's rank and storage offset.
SLIM_API AOTITorchError aoti_torch_as_strided(AtenTensorHandle self, const int64_t* sizes, const int64_t* strides,
                                              AtenTensorHandle* result);
// A view of another dtype, `offset_bytes` after the pool's first element.
SLIM_API AOTITorchError aoti_torch__alloc_from_pool(AtenTensorHandle pool, int64_t offset_bytes, int32_t dtype,
                                                    int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                                    AtenTensorHandle* result);

// Copies

// Broadcasts src to self's sizes and converts it to self's dtype. The two may overlap.
SLIM_API AOTITorchError aoti_torch_copy_(AtenTensorHandle self, AtenTensorHandle src, int32_t non_blocking);
// The same with the source first.
SLIM_API AOTITorchError aoti_torch_tensor_copy_(AtenTensorHandle src, AtenTensorHandle dst);
// A dense copy with the dimensions in the same order in memory.
SLIM_API AOTITorchError aoti_torch_clone(AtenTensorHandle self, AtenTensorHandle* result);
SLIM_API AOTITorchError aoti_torch_clone_preserve_strides(AtenTensorHandle self, AtenTensorHandle* result);
SLIM_API AOTITorchError aoti_torch_zero_(AtenTensorHandle self);

// Properties

// The first element's address; null if there are no elements.
SLIM_API AOTITorchError aoti_torch_get_data_ptr(AtenTensorHandle tensor, void** result);
// In bytes.
SLIM_API AOTITorchError aoti_torch_get_storage_size(AtenTensorHandle tensor, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_storage_numel(AtenTensorHandle tensor, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_storage_offset(AtenTensorHandle tensor, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_dim(AtenTensorHandle tensor, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_numel(AtenTensorHandle tensor, int64_t* result);
// The arrays belong to the handle, last until it is deleted or assigned to, and must not be written.
SLIM_API AOTITorchError aoti_torch_get_sizes(AtenTensorHandle tensor, int64_t** result);
SLIM_API AOTITorchError aoti_torch_get_strides(AtenTensorHandle tensor, int64_t** result);
// `dim` counts from the end when negative.
SLIM_API AOTITorchError aoti_torch_get_size(AtenTensorHandle tensor, int64_t dim, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_stride(AtenTensorHandle tensor, int64_t dim, int64_t* result);
SLIM_API AOTITorchError aoti_torch_get_dtype(AtenTensorHandle tensor, int32_t* result);
SLIM_API AOTITorchError aoti_torch_get_device_type(AtenTensorHandle tensor, int32_t* result);
// -1 for the CPU.
SLIM_API AOTITorchError aoti_torch_get_device_index(AtenTensorHandle tensor, int32_t* result);
SLIM_API AOTITorchError aoti_torch_get_layout(AtenTensorHandle tensor, int32_t* result);
SLIM_API AOTITorchError aoti_torch_is_contiguous(AtenTensorHandle tensor, bool* result);
SLIM_API AOTITorchError aoti_torch_is_defined(AtenTensorHandle tensor, bool* result);

// Diagnostics and modes

// A flag for each thread, at first set. Compiled models save and restore it; there is no autograd for it to affect.
SLIM_API bool aoti_torch_grad_mode_is_enabled(void);
SLIM_API void aoti_torch_grad_mode_set_enabled(bool enabled);
// Unless `condition` holds, throws a std::runtime_error with the message. For C++ callers only.
SLIM_API void aoti_torch_check(bool condition, const char* function, const char* file, uint32_t line,
                               const char* message);
// Writes the message to stderr.
SLIM_API void aoti_torch_warn(const char* function, const char* file, uint32_t line, const char* message);
// The marks around each kernel of a package that was compiled with cpp.enable_kernel_profile. A profile lists them.
SLIM_API AOTITorchError aoti_record_function_start(const char* name, void* keywords, const void* inputs, uint64_t count,
                                                   void** mark);
SLIM_API AOTITorchError aoti_record_function_end(void* mark);
// Fails if the tensor holds an infinity or a NaN.
SLIM_API AOTITorchError aoti_torch_check_inf_and_nan(const char* name, AtenTensorHandle tensor);

// NOLINTEND(modernize-*, bugprone-macro-parentheses)

SLIM_EXTERN_C_END
