// The functions of the CUDA runtime and driver that slimtensor calls, and their errors as exceptions.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#define SLIM_RUNTIME_FUNCTIONS(X)        \
  X(cudaDeviceGetAttribute)              \
  X(cudaDeviceSynchronize)               \
  X(cudaEventCreateWithFlags)            \
  X(cudaEventDestroy)                    \
  X(cudaEventElapsedTime)                \
  X(cudaEventQuery)                      \
  X(cudaEventRecord)                     \
  X(cudaEventSynchronize)                \
  X(cudaFree)                            \
  X(cudaFreeHost)                        \
  X(cudaGetDevice)                       \
  X(cudaGetDeviceCount)                  \
  X(cudaGetErrorString)                  \
  X(cudaGetLastError)                    \
  X(cudaGraphDestroy)                    \
  X(cudaGraphExecDestroy)                \
  X(cudaGraphInstantiateWithFlags)       \
  X(cudaGraphLaunch)                     \
  X(cudaGraphRetainUserObject)           \
  X(cudaHostAlloc)                       \
  X(cudaMalloc)                          \
  X(cudaMemcpyAsync)                     \
  X(cudaMemcpyPeerAsync)                 \
  X(cudaMemsetAsync)                     \
  X(cudaPointerGetAttributes)            \
  X(cudaSetDevice)                       \
  X(cudaStreamBeginCapture)              \
  X(cudaStreamCreateWithFlags)           \
  X(cudaStreamDestroy)                   \
  X(cudaStreamEndCapture)                \
  X(cudaStreamIsCapturing)               \
  X(cudaStreamQuery)                     \
  X(cudaStreamSynchronize)               \
  X(cudaStreamWaitEvent)                 \
  X(cudaThreadExchangeStreamCaptureMode) \
  X(cudaUserObjectCreate)                \
  X(cudaUserObjectRelease)

#define SLIM_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)             \
  X(cuFuncSetAttribute)          \
  X(cuGetErrorString)            \
  X(cuLaunchKernel)              \
  X(cuModuleGetFunction)         \
  X(cuModuleLoadData)            \
  X(cuModuleUnload)

namespace slim::cuda {

struct Api {
  void* runtime;
  void* driver;
  int devices;
#define SLIM_X(name) decltype(&::name) name;
  SLIM_RUNTIME_FUNCTIONS(SLIM_X)
  SLIM_DRIVER_FUNCTIONS(SLIM_X)
#undef SLIM_X
  // The form that drivers 12 and 13 both have, and that the header no longer declares.
  CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                                        const CUgraphNode** dependencies, size_t* count);
  CUresult (*cuCtxRecordEvent)(CUcontext, CUevent);  // null before driver 12.5
};

// Opens the libraries on first use. Throws a Device error that says what is missing, and tries again next time.
const Api& api();

// Whether an error has ruined the process's CUDA context for good.
bool is_fatal(int status);
[[noreturn, gnu::cold]] void fail_runtime(cudaError_t status, const char* doing);
[[noreturn, gnu::cold]] void fail_driver(CUresult status, const char* doing);

// `doing` completes "CUDA failed while ...".
inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) [[unlikely]] {
    fail_runtime(status, doing);
  }
}
inline void check(CUresult status, const char* doing) {
  if (status != CUDA_SUCCESS) [[unlikely]] {
    fail_driver(status, doing);
  }
}

// For a destructor, which can report nothing: keeps a failure from showing up as another library's last error.
inline void discard(cudaError_t status) noexcept {
  if (status != cudaSuccess) {
    api().cudaGetLastError();
  }
}

int device_attribute(cudaDeviceAttr attribute, int index);
// As 80 for sm_80.
int compute_capability(int index);

}  // namespace slim::cuda
