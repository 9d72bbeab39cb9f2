/* CUDA devices and streams. A stream is a cudaStream_t, and null is CUDA's default stream. A device index of -1 means
 * the current device. The current device, and each device's current stream, are per thread.
 *
 * NVIDIA's libraries are opened on first use. Without them these functions fail, and say what is missing. */
#ifndef SLIMTENSOR_CUDA_H
#define SLIMTENSOR_CUDA_H

#include <slimtensor/types.h>

SLIM_EXTERN_C_BEGIN

/* ---- Guards. Deleting one restores what was current; do so on the thread that made it, newest first. */

typedef struct CUDAGuardOpaque* CUDAGuardHandle;
SLIM_API AOTITorchError aoti_torch_create_cuda_guard(int32_t device_index, CUDAGuardHandle* result);
SLIM_API AOTITorchError aoti_torch_cuda_guard_set_index(CUDAGuardHandle guard, int32_t device_index);
SLIM_API AOTITorchError aoti_torch_delete_cuda_guard(CUDAGuardHandle guard);

typedef struct DeviceGuardOpaque* DeviceGuardHandle;
SLIM_API AOTITorchError aoti_torch_create_device_guard(int32_t device_index, DeviceGuardHandle* result);
SLIM_API AOTITorchError aoti_torch_device_guard_set_index(DeviceGuardHandle guard, int32_t device_index);
SLIM_API AOTITorchError aoti_torch_delete_device_guard(DeviceGuardHandle guard);

/* Makes the stream's device current too. */
typedef struct CUDAStreamGuardOpaque* CUDAStreamGuardHandle;
SLIM_API AOTITorchError aoti_torch_create_cuda_stream_guard(void* stream, int32_t device_index,
                                                            CUDAStreamGuardHandle* result);
SLIM_API AOTITorchError aoti_torch_delete_cuda_stream_guard(CUDAStreamGuardHandle guard);

SLIM_API AOTITorchError aoti_torch_get_current_device_index(int32_t* result);
SLIM_API AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device_index, void** result);

/* The caller deletes the handle, which leaves the stream as it is. The id is the stream's address. */
typedef struct StreamOpaque* StreamHandle;
SLIM_API AOTITorchError aoti_torch_get_current_stream(int32_t device_index, StreamHandle* result);
SLIM_API AOTITorchError aoti_torch_stream_id(StreamHandle stream, int64_t* result);
SLIM_API AOTITorchError aoti_torch_delete_stream(StreamHandle stream);

/* ---- Memory */

/* From the cache of the current device and stream. No bytes give null. */
SLIM_API AOTITorchError aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t nbytes, void** result);
SLIM_API AOTITorchError aoti_torch_cuda_caching_allocator_raw_delete(void* data);

/* For a tensor that your own kernel uses on another stream than the one it was allocated on: once it is freed, its
 * memory is not reused until that stream has run what it had queued. The stream may be destroyed first. */
SLIM_API AOTITorchError slim_cuda_record_stream(AtenTensorHandle tensor, void* stream);
/* The same, and `stream` first waits for what the current stream has queued. */
SLIM_API AOTITorchError slim_cuda_hand_over(AtenTensorHandle tensor, void* stream);
/* The device whose memory an address is in; -1 for host memory. */
SLIM_API AOTITorchError slim_cuda_device_of(const void* data, int32_t* result);

/* ---- Devices and streams */

SLIM_API AOTITorchError slim_cuda_device_count(int32_t* result);
/* As 80 for sm_80. */
SLIM_API AOTITorchError slim_cuda_compute_capability(int32_t device_index, int32_t* result);
SLIM_API AOTITorchError slim_cuda_synchronize(int32_t device_index);

/* A stream that has no implicit order with the default stream. Destroying it waits for it. */
SLIM_API AOTITorchError slim_cuda_stream_create(int32_t device_index, void** result);
SLIM_API AOTITorchError slim_cuda_stream_destroy(void* stream, int32_t device_index);
SLIM_API AOTITorchError slim_cuda_stream_synchronize(void* stream, int32_t device_index);
/* Whether all its work has run. */
SLIM_API AOTITorchError slim_cuda_stream_query(void* stream, int32_t device_index, bool* result);
/* Makes `stream` wait for what is now queued on `other`. The host does not wait. */
SLIM_API AOTITorchError slim_cuda_stream_wait(void* stream, int32_t device_index, void* other, int32_t other_index);

/* ---- Events. One marks the work that its stream had queued when it was last recorded; at first, none. */

typedef struct SlimCudaEvent SlimCudaEvent;
SLIM_API AOTITorchError slim_cuda_event_create(int32_t device_index, bool timed, SlimCudaEvent** result);
SLIM_API void slim_cuda_event_destroy(SlimCudaEvent* event);
/* The stream must be of the event's device. */
SLIM_API AOTITorchError slim_cuda_event_record(SlimCudaEvent* event, void* stream, int32_t device_index);
SLIM_API AOTITorchError slim_cuda_event_query(const SlimCudaEvent* event, bool* result);
SLIM_API AOTITorchError slim_cuda_event_synchronize(const SlimCudaEvent* event);
/* Waits for both, which must be timed, recorded, and of one device. */
SLIM_API AOTITorchError slim_cuda_event_milliseconds(const SlimCudaEvent* start, const SlimCudaEvent* end,
                                                     float* result);
/* Makes the stream wait for the event. The host does not wait. */
SLIM_API AOTITorchError slim_cuda_stream_wait_event(void* stream, int32_t device_index, const SlimCudaEvent* event);

/* ---- Other libraries */

/* The libraries that share the process's GPUs. The Python package sets these, for CuPy and torch. */
typedef struct SlimCudaNeighbours {
  /* Is asked for the calling thread's stream while no guard is in force. Returns null, or why it cannot say. */
  const char* (*current_stream)(int32_t device_index, void** stream);
  /* Is called before an allocation fails, with -1 for pinned memory. Returns whether to try again. */
  bool (*free_idle_memory)(int32_t device_index);
} SlimCudaNeighbours;
/* The structure must live for as long as it is set. Null sets none. */
SLIM_API void slim_cuda_set_neighbours(const SlimCudaNeighbours* neighbours);

/* For an operator of yours that works on the host, which a CUDA graph would leave out: call it first. The model then
 * runs without graphs, and `what` completes its warning, "... because it ". Within a capture this fails. */
SLIM_API AOTITorchError slim_cuda_note_host_work(const char* what);

/* `finder` is asked for the path of "cudart", "cublas", "cublasLt" or "cufft" when LD_LIBRARY_PATH has none, before the
 * system's folders are searched. It may return null. */
SLIM_API void slim_cuda_set_library_finder(const char* (*finder)(const char* name));

SLIM_EXTERN_C_END

#endif
