#include "cuda/model_imports.h"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <unordered_set>

#include "core/error.h"
#include "cuda/allocator.h"

namespace slim::cuda {
namespace {

// The cache must not be what makes a model's own allocation fail.
cudaError_t allocate_weights(void** data, size_t nbytes) noexcept {
  try {
    cudaError_t status = api().cudaMalloc(data, nbytes);
    if (status == cudaErrorMemoryAllocation) {
      discard(status);
      synchronize_device(-1);
      device_allocator().empty_cache();
      status = api().cudaMalloc(data, nbytes);
    }
    check(status, "allocating the weights");
    return cudaSuccess;
  } catch (...) {
    record_current_exception("");
    return cudaErrorMemoryAllocation;
  }
}

// Some releases throw from a destructor if this fails, as it does after a device assert.
cudaError_t free_weights(void* data) noexcept {
  discard(api().cudaFree(data));
  return cudaSuccess;
}

// A container records an event after each call, and asks about it before it reuses the instance. If that call was
// captured, asking is an error, and there is nothing to wait for.
class CapturedEvents {
 public:
  static cudaError_t record(cudaEvent_t event, cudaStream_t stream) noexcept {
    return mark(event, is_recording()) ? api().cudaEventRecord(event, stream) : cudaErrorMemoryAllocation;
  }
  static cudaError_t query(cudaEvent_t event) noexcept {
    return has(event) ? cudaSuccess : api().cudaEventQuery(event);
  }
  static cudaError_t wait(cudaEvent_t event) noexcept {
    return has(event) ? cudaSuccess : api().cudaEventSynchronize(event);
  }
  static cudaError_t destroy(cudaEvent_t event) noexcept {
    mark(event, false);
    discard(api().cudaEventDestroy(event));
    return cudaSuccess;
  }

 private:
  static std::unordered_set<cudaEvent_t>& all() {
    static auto* const events = new std::unordered_set<cudaEvent_t>;  // a model can outlive static destructors
    return *events;
  }
  static bool has(cudaEvent_t event) {
    const std::scoped_lock lock(mutex_);
    return all().contains(event);
  }
  static bool mark(cudaEvent_t event, bool captured) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      if (captured) {
        all().insert(event);
      } else {
        all().erase(event);
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static constinit inline std::mutex mutex_;
};

}  // namespace

const void* find_import(const char* name) {
  const std::string_view text = name;
  if (!text.starts_with("cuda") && !text.starts_with("__cuda")) {  // nvcc's objects register their kernels with those
    const bool of_driver = text.size() > 2 && text.starts_with("cu") && text[2] >= 'A' && text[2] <= 'Z';
    return of_driver ? dlsym(api().driver, name) : nullptr;
  }
  const auto address = [](auto* function) { return reinterpret_cast<const void*>(function); };
  const std::map<std::string_view, const void*> replacements = {{"cudaMalloc", address(allocate_weights)},
                                                                {"cudaFree", address(free_weights)},
                                                                {"cudaEventRecord", address(CapturedEvents::record)},
                                                                {"cudaEventQuery", address(CapturedEvents::query)},
                                                                {"cudaEventSynchronize", address(CapturedEvents::wait)},
                                                                {"cudaEventDestroy", address(CapturedEvents::destroy)}};
  void* runtime = api().runtime;  // which throws if there is none
  const auto found = replacements.find(text);
  return found != replacements.end() ? found->second : dlsym(runtime, name);
}

}  // namespace slim::cuda
