// The current device and each device's current stream. Both are per thread.
#pragma once

#include <optional>

#include "cuda/api.h"

namespace slim::cuda {

int current_device();
// Checks a device index; -1 means the current device.
int resolve_index(int index);
// A guard's, or else the one that the process's other libraries have set, or else null: CUDA's legacy default stream.
cudaStream_t current_stream(int index);
void set_current_stream(void* stream, int index);
// The one name of a stream that has two.
inline cudaStream_t canonical(void* stream) {
  return stream == cudaStreamLegacy ? nullptr : static_cast<cudaStream_t>(stream);
}

// Makes a device current, for the driver API too, and restores the one before.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

  void set_index(int index);
  int index() const { return index_; }

 private:
  int before_, index_;
};

// Makes a stream the current one of its device, and restores the choice before.
class StreamChoice {
 public:
  StreamChoice(void* stream, int index);
  ~StreamChoice();
  StreamChoice(const StreamChoice&) = delete;
  StreamChoice& operator=(const StreamChoice&) = delete;

 private:
  int index_;
  std::optional<cudaStream_t> before_;
};

// Makes a stream and its device current, and restores both.
class StreamGuard {
 public:
  StreamGuard(void* stream, int index) : device_(index), stream_(stream, device_.index()) {}

 private:
  DeviceGuard device_;
  StreamChoice stream_;
};

}  // namespace slim::cuda
