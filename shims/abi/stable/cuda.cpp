// The stable ABI's streams and CUDA's errors.
#include "slimtensor/cuda.h"

#include <cstring>

#include "abi/stable/interface.h"
#include "core/mutex.h"
#include "cuda/ops/blas.h"
#include "cuda/streams.h"

using namespace slim;
using namespace slim::abi;

SLIM_STABLE AOTITorchError torch_get_current_cuda_blas_handle(void** result) {
  return guarded([&] { deref(result) = cuda::lend_cublas_handle(); });
}

SLIM_STABLE AOTITorchError torch_set_current_cuda_stream(void* stream, int32_t device_index) {
  return guarded([&] { cuda::set_current_stream(stream, cuda::resolve_index(device_index)); });
}

// The pool's streams are lent in turn, and live for ever. All have the same priority.
SLIM_STABLE AOTITorchError torch_get_cuda_stream_from_pool(bool /*urgent*/, int32_t device_index, void** result) {
  return guarded([&] {
    struct Pool {
      std::array<cudaStream_t, 8> streams;
      size_t lent;
    };
    static constinit Mutex mutex;
    static constinit std::array<Pool, kMaxDevices> pools{};
    const int index = cuda::resolve_index(device_index);
    const std::scoped_lock lock(mutex);
    cudaStream_t& stream = pools[index].streams[pools[index].lent++ % pools[index].streams.size()];
    deref(result) = stream = stream != nullptr ? stream : cuda::create_stream(index);
  });
}

SLIM_STABLE AOTITorchError torch_cuda_stream_synchronize(void* stream, int32_t device_index) {
  return slim_cuda_stream_synchronize(stream, device_index);
}

SLIM_STABLE AOTITorchError torch_stream_native_handle(StreamHandle stream, void** result) {
  int64_t address = 0;
  const AOTITorchError status = aoti_torch_stream_id(stream, &address);
  return status != AOTI_TORCH_SUCCESS ? status : guarded([&] { deref(result) = reinterpret_cast<void*>(address); });
}

// Gives a message, which the caller frees, unless the status is success.
SLIM_STABLE AOTITorchError torch_c10_cuda_check_msg(int32_t status, const char* file, const char* function,
                                                    uint32_t line, bool /*with_assertions*/, char** message) {
  return guarded([&] {
    deref(message) = nullptr;
    try {
      if (status != cudaSuccess) {
        const std::string doing = concat("running ", function != nullptr ? function : "a kernel", " (",
                                         file != nullptr ? file : "?", ":", line, ")");
        cuda::fail_runtime(static_cast<cudaError_t>(status), doing.c_str());
      }
    } catch (const Error& error) {
      *message = strdup(error.what());
    }
  });
}

SLIM_STABLE void torch_c10_cuda_free_error_msg(char* message) { free(message); }
