#include "cuda/launch.h"

namespace slim::cuda {

CUmodule load_module(const void* image, std::string_view what) {
  CUmodule module = nullptr;
  const CUresult status = api().cuModuleLoadData(&module, image);
  if (status == CUDA_ERROR_NO_BINARY_FOR_GPU || status == CUDA_ERROR_INVALID_SOURCE ||
      status == CUDA_ERROR_INVALID_PTX || status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    const int device = current_device();
    fail(ErrorKind::Unsupported, what, " cannot run on cuda:", device, ", which is sm_", compute_capability(device),
         status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ? ", without a newer driver" : "");
  }
  check(status, "loading kernels");
  return module;
}

CUfunction Module::function(int device, std::string_view name, unsigned shared_bytes) {
  constexpr unsigned kSharedWithoutAsking = 32 << 10;  // the limit of 48 KiB counts static memory too
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = loaded_[device];
  if (loaded.handle == nullptr) {
    loaded.handle = load_module(image_, "this build of slimtensor");
  }
  auto found = loaded.functions.find(name);
  if (found == loaded.functions.end()) {
    CUfunction handle = nullptr;
    check(api().cuModuleGetFunction(&handle, loaded.handle, std::string(name).c_str()), "finding a kernel");
    found = loaded.functions.emplace(name, Function{handle, kSharedWithoutAsking}).first;
  }
  Function& kernel = found->second;
  if (shared_bytes > kernel.shared_limit) {
    check(api().cuFuncSetAttribute(kernel.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   static_cast<int>(shared_bytes)),
          "asking for shared memory");
    kernel.shared_limit = shared_bytes;
  }
  return kernel.handle;
}

void Module::launch_with(Stream stream, std::string_view kernel, LaunchShape shape, const void* parameters) {
  void* argument = const_cast<void*>(parameters);
  check(api().cuLaunchKernel(function(stream.device, kernel, shape.shared_bytes), shape.grid.x, shape.grid.y,
                             shape.grid.z, shape.block.x, shape.block.y, shape.block.z, shape.shared_bytes,
                             stream.handle, &argument, nullptr),
        "launching a kernel");
}

}  // namespace slim::cuda
