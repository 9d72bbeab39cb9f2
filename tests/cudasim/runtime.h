#pragma once

#include <cuda_runtime_api.h>

#include "state.h"

namespace cudasim {

// An entry point of libcudart: it initialises the driver, and a failure becomes the thread's last error.
template <typename F>
cudaError_t runtime_api(const char* name, F&& body) {
  const int code = enter(name, [&](State& s) {
    s.is_initialized = true;
    body(s);
  });
  if (code != cudaSuccess && code != cudaErrorNotReady) {
    this_thread().last_error = code;
  }
  return static_cast<cudaError_t>(code);
}

inline int checked_device(int device) {
  if (device < 0 || device >= kDevices) {
    fail(cudaErrorInvalidDevice, "there is no device %d", device);
  }
  return device;
}

}  // namespace cudasim
