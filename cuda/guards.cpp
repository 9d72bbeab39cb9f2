#include "cuda/guards.h"

#include <array>
#include <utility>

#include "core/device.h"
#include "core/error.h"
#include "cuda/options.h"

namespace slim::cuda {
namespace {

constinit thread_local std::array<std::optional<cudaStream_t>, kMaxDevices> streams{};

// A new thread counts as being on device 0, but has no context for the driver API until it selects one.
bool has_context() {
  CUcontext context = nullptr;
  return api().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

int current_device() {
  int index = 0;
  check(api().cudaGetDevice(&index), "asking for the current device");
  return index;
}

int resolve_index(int index) {
  if (index < -1 || index >= api().devices) {
    fail(ErrorKind::Device, "there is no cuda:", index, "; this machine has ", api().devices, " CUDA device",
         api().devices == 1 ? "" : "s");
  }
  return index == -1 ? current_device() : index;
}

cudaStream_t current_stream(int index) {
  if (const std::optional<cudaStream_t> chosen = streams[index]) {
    return *chosen;
  }
  void* stream = nullptr;
  if (const SlimCudaNeighbours* others = neighbours.load()) {
    if (const char* problem = others->current_stream(index, &stream)) {
      fail(ErrorKind::Device, problem);
    }
  }
  return canonical(stream);
}

void set_current_stream(void* stream, int index) { streams[index] = canonical(stream); }

DeviceGuard::DeviceGuard(int index) : before_(current_device()), index_(index == -1 ? before_ : resolve_index(index)) {
  if (index_ != before_ || !has_context()) {
    check(api().cudaSetDevice(index_), "selecting a device");
  }
}

DeviceGuard::~DeviceGuard() {
  int now = index_;  // a model selects its device by itself
  discard(api().cudaGetDevice(&now));
  if (now != before_) {
    discard(api().cudaSetDevice(before_));
  }
}

void DeviceGuard::set_index(int index) {
  index = resolve_index(index);
  check(api().cudaSetDevice(index), "selecting a device");
  index_ = index;
}

StreamChoice::StreamChoice(void* stream, int index)
    : index_(index), before_(std::exchange(streams[index], canonical(stream))) {}

StreamChoice::~StreamChoice() { streams[index_] = before_; }

}  // namespace slim::cuda
