/* What slimtensor adds to the aoti_torch_* shims: errors, memory, more tensor operations, and models.
 *
 * Every function is thread-safe, and borrows its arguments unless it says otherwise. A function that returns an
 * AOTITorchError writes no result when it fails. */
#ifndef SLIMTENSOR_SLIMTENSOR_H
#define SLIMTENSOR_SLIMTENSOR_H

#include <slimtensor/allocator.h>
#include <slimtensor/cuda.h>
#include <slimtensor/model.h>
#include <slimtensor/shim.h>
#include <slimtensor/table.h>
#include <slimtensor/types.h>

SLIM_EXTERN_C_BEGIN

SLIM_API const char* slim_version(void);

/* ---- Errors */

typedef enum SlimErrorKind {
  SLIM_ERROR_INPUT = 1,
  SLIM_ERROR_FORMAT = 2,
  SLIM_ERROR_UNSUPPORTED = 3,
  SLIM_ERROR_DEVICE = 4,
  SLIM_ERROR_OUT_OF_MEMORY = 5,
  SLIM_ERROR_RUN = 6
} SlimErrorKind;

/* The cause of this thread's most recent failure, or "". It is valid until the thread's next failure. */
SLIM_API const char* slim_last_error(void);
SLIM_API SlimErrorKind slim_last_error_kind(void);

/* Warnings go to standard error, unless there is a handler. If that returns false, the call that warned fails. */
SLIM_API void slim_set_warning_handler(bool (*handler)(const char* message));

/* ---- Memory and threads */

typedef struct SlimMemoryStats {
  int64_t live_tensors;    /* handles that were not deleted */
  int64_t allocated_bytes; /* in use */
  int64_t cached_bytes;    /* free, and kept for reuse */
  int64_t peak_bytes;      /* the most that was ever in use */
} SlimMemoryStats;

SLIM_API AOTITorchError slim_memory_stats(int32_t device_type, int32_t device_index, SlimMemoryStats* stats);
/* Gives the cached memory of every device back to the system. */
SLIM_API AOTITorchError slim_empty_cache(void);
/* The threads of a CPU operator or model call, for the whole process. Other users of OpenMP keep their own. */
SLIM_API AOTITorchError slim_set_num_threads(int32_t count);
SLIM_API AOTITorchError slim_get_num_threads(int32_t* count);

/* ---- Random numbers */

/* Restarts the one sequence that all models and devices draw from. Until then, its seed comes from the system. */
SLIM_API AOTITorchError slim_manual_seed(uint64_t seed);

/* ---- The time in each operator's shim, on all threads. While it is measured, CUDA operators wait for their device. */

typedef void (*SlimProfileVisitor)(void* context, const char* shim, int64_t calls, int64_t nanoseconds);
SLIM_API AOTITorchError slim_profile_start(void);
/* Calls visit(), unless that is null, for each shim that has run since the start. */
SLIM_API AOTITorchError slim_profile_stop(SlimProfileVisitor visit, void* context);

typedef struct SlimTimedCall {
  const char* name;
  const char* tensors; /* a line for each: "argument" or "result", its sizes as [2, 3], and a weight's name */
  int64_t thread;
  int64_t start; /* in nanoseconds, on CLOCK_MONOTONIC */
  int64_t nanoseconds;
} SlimTimedCall;
/* Calls visit() for each of the first 20,000 calls of the last profile. */
SLIM_API AOTITorchError slim_profile_calls(void (*visit)(void* context, const SlimTimedCall* call), void* context);

/* ---- Tensors */

/* Such as "float32". The text lives for ever. */
SLIM_API AOTITorchError slim_dtype_name(int32_t dtype, const char** name);

/* `info` points into the handle, and is valid until that is deleted or assigned to. */
SLIM_API AOTITorchError slim_tensor_info(AtenTensorHandle tensor, SlimTensorInfo* info);

/* aoti_torch_delete_tensor_object() under a name that a libtorch in the same process cannot capture. */
SLIM_API void slim_tensor_delete(AtenTensorHandle tensor);

/* A non-owning tensor. Unless it is null, release(context) runs exactly once, on any thread: when the last view is
 * deleted, or at once if this call fails. */
typedef void (*SlimRelease)(void* context);
SLIM_API AOTITorchError slim_tensor_wrap(const SlimTensorInfo* info, SlimRelease release, void* context,
                                         AtenTensorHandle* result);

/* A view for an operand that the caller promises nothing will write while the view lives. Operators may then keep
 * a packed copy of it. `precision` is null, or as for a model: "bfloat16", "int8" or "int4". */
SLIM_API AOTITorchError slim_tensor_constant(AtenTensorHandle tensor, const char* precision, AtenTensorHandle* result);

/* A view. `offset` counts elements from the start of the storage. */
SLIM_API AOTITorchError slim_tensor_as_strided(AtenTensorHandle tensor, int64_t dim, const int64_t* sizes,
                                               const int64_t* strides, int64_t offset, AtenTensorHandle* result);
SLIM_API AOTITorchError slim_tensor_permute(AtenTensorHandle tensor, int64_t dim, const int64_t* order,
                                            AtenTensorHandle* result);
/* These three give a view if they can, and else a copy. One size of a reshape may be -1. */
SLIM_API AOTITorchError slim_tensor_reshape(AtenTensorHandle tensor, int64_t dim, const int64_t* sizes,
                                            AtenTensorHandle* result);
SLIM_API AOTITorchError slim_tensor_contiguous(AtenTensorHandle tensor, AtenTensorHandle* result);
SLIM_API AOTITorchError slim_tensor_to(AtenTensorHandle tensor, int32_t dtype, int32_t device_type,
                                       int32_t device_index, AtenTensorHandle* result);
/* Sets every element to that of a CPU tensor of one element, which is read at once. A GPU is not waited for. */
SLIM_API AOTITorchError slim_tensor_fill(AtenTensorHandle tensor, AtenTensorHandle element);

/* ---- DLPack. `managed` is a DLManagedTensorVersioned* if `versioned` is set, and else a DLManagedTensor*. */

/* The caller owns the result. `copied` sets the flag that tells the consumer it has a copy. */
SLIM_API AOTITorchError slim_tensor_to_dlpack(AtenTensorHandle tensor, bool versioned, bool copied, void** managed);
/* Takes ownership of `managed`, also when it fails. */
SLIM_API AOTITorchError slim_tensor_from_dlpack(void* managed, bool versioned, AtenTensorHandle* result);
SLIM_API void slim_dlpack_delete(void* managed, bool versioned);

SLIM_EXTERN_C_END

#endif
