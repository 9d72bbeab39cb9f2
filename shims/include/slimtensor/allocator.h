/* Giving slimtensor an allocator of your own. */
#ifndef SLIMTENSOR_ALLOCATOR_H
#define SLIMTENSOR_ALLOCATOR_H

#include <slimtensor/types.h>

SLIM_EXTERN_C_BEGIN

/* Set `struct_size` to sizeof(SlimAllocator), and zero what you do not set. The functions may be called from any
 * thread, several at once, and for as long as any memory from `allocate` is in use. The CPU's index is -1. */
typedef struct SlimAllocator {
  size_t struct_size;
  void* context;
  /* `nbytes` is positive. The result is aligned to 64 bytes, or is null if there is no memory. */
  void* (*allocate)(void* context, size_t nbytes, int32_t device_index);
  /* On a GPU, work that uses the memory may still be queued: do not reuse it before that is done. cudaFree waits. */
  void (*deallocate)(void* context, void* data, size_t nbytes, int32_t device_index);
  /* Optional. Called by slim_empty_cache(), and once before a failed allocation is tried again. */
  void (*empty_cache)(void* context);
} SlimAllocator;

/* From now on, tensors and planned buffers of this device type come from `allocator`, which is copied; null brings
 * back the built-in one. Existing memory goes back to the allocator that it came from. slim_memory_stats() counts
 * the memory of the allocator in use. Thread-safe. */
SLIM_API AOTITorchError slim_register_allocator(int32_t device_type, const SlimAllocator* allocator);

SLIM_EXTERN_C_END

#endif
