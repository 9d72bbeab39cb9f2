// CUDA as the core and the runner see it.
#include <dlfcn.h>

#include "cuda/allocator.h"
#include "cuda/launch.h"
#include "cuda/ops/blas.h"
#include "cuda/transfer.h"

namespace slim::cuda {
namespace {

// A model's cudaMalloc, for its weights: the cache must not be what makes it fail.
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

// A model reports its own CUDA calls' failures only as text.
[[noreturn]] void explain(const Error& error, Stream stream) {
  const cudaError_t status = api().cudaStreamQuery(stream.handle);
  api().cudaGetLastError();
  if (is_fatal(status)) {
    fail_runtime(status, "running a model");
  }
  const std::string_view text = error.what();
  if (error.kind() == ErrorKind::Run && text.find("CUDA") != std::string_view::npos) {
    fail(text.find("out of memory") != std::string_view::npos ? ErrorKind::OutOfMemory : ErrorKind::Device, text);
  }
  throw error;
}

class Backend final : public DeviceBackend {
 public:
  int resolve_index(int index) override { return cuda::resolve_index(index); }

  void copy(const SlimTensor& dst, const SlimTensor& src, bool non_blocking) override {
    transfer(dst, src, non_blocking);
  }

  void zero(const SlimTensor& dst) override {
    const Operation operation({&dst});
    check(api().cudaMemsetAsync(dst.bytes(), 0, dst.span_bytes(), operation.stream().handle), "clearing memory");
  }

  void run_model(int index, std::span<const SlimTensor> inputs, const std::function<void(void*)>& body) override {
    Operation operation(index);
    for (const SlimTensor& input : inputs) {
      operation.use(input);
    }
    const ModelScope scope(operation.stream());
    try {
      body(operation.stream().handle);
    } catch (const Error& error) {
      explain(error, operation.stream());
    }
  }

  void synchronize(int index) override { synchronize_device(index); }

  const void* find_symbol(const char* name) override {
    const std::string_view text = name;
    if (text == "cudaMalloc") {
      return reinterpret_cast<const void*>(allocate_weights);
    }
    if (text.starts_with("aoti_torch_cuda_") && (text.ends_with("mm_out") || text.ends_with("_convolution"))) {
      require_cublas();  // so that the model is refused now, not in its first call
    }
    const bool of_driver = text.size() > 2 && text.starts_with("cu") && text[2] >= 'A' && text[2] <= 'Z';
    return of_driver ? dlsym(api().driver, name) : text.starts_with("cuda") ? dlsym(api().runtime, name) : nullptr;
  }

  void require_runnable(int index, const void* image, std::string_view what) override {
    const DeviceGuard guard(index);
    check(api().cuModuleUnload(load_module(image, what)), "unloading kernels");
  }
};

constinit Backend backend;

[[gnu::constructor]] void register_at_load() {
  register_backend(DeviceType::CUDA, &backend);
  register_allocator(DeviceType::CUDA, &device_allocator());
}

}  // namespace
}  // namespace slim::cuda
