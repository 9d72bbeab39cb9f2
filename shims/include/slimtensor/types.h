/* The types that all of slimtensor's headers share. Plain C. */
#ifndef SLIMTENSOR_TYPES_H
#define SLIMTENSOR_TYPES_H

/* SLIM_CFFI is defined when the headers are read to make the Python binding. */
#ifdef SLIM_CFFI
#define SLIM_API
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define SLIM_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define SLIM_EXTERN_C_BEGIN extern "C" {
#define SLIM_EXTERN_C_END }
#else
#define SLIM_EXTERN_C_BEGIN
#define SLIM_EXTERN_C_END
#endif

/* One reference to a tensor. Whoever is given a new handle deletes it with aoti_torch_delete_tensor_object(). */
typedef struct AtenTensorOpaque* AtenTensorHandle;

typedef struct AtenGeneratorOpaque* AtenGeneratorHandle;

/* After a failure, slim_last_error() gives the cause. */
typedef int32_t AOTITorchError;
#define AOTI_TORCH_SUCCESS 0
#define AOTI_TORCH_FAILURE 1

/* A tensor's memory and layout. The codes are those that aoti_torch_dtype_*() and aoti_torch_device_type_*() give. */
typedef struct SlimTensorInfo {
  void* data; /* the first element; null if there is none */
  const int64_t* sizes;
  const int64_t* strides; /* in elements; as an argument, null means contiguous */
  int64_t storage_offset; /* of `data`, in elements; ignored in an argument */
  int32_t dim;
  int32_t dtype;
  int32_t device_type;
  int32_t device_index;
  bool read_only;
  bool owns_data;    /* ignored in an argument */
  uint8_t item_size; /* in bytes; ignored in an argument */
} SlimTensorInfo;

#endif
