// Launches the kernels that are embedded in the library, through the driver API.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "cuda/kernels/grid.h"
#include "cuda/operation.h"

// Names the Module that the build makes of cuda/kernels/NAME.cu: SLIM_CUDA_MODULE(copy) declares copy_kernels().
#define SLIM_CUDA_MODULE(name)                                               \
  extern "C" const unsigned char slim_kernels_##name[];                      \
  inline slim::cuda::Module& name##_kernels() {                              \
    static auto* const module = new slim::cuda::Module(slim_kernels_##name); \
    return *module;                                                          \
  }

namespace slim::cuda {

struct LaunchShape {
  dim3 grid, block;
  unsigned shared_bytes = 0;  // dynamic
};

// One fat binary. It is loaded on each device when first used there.
class Module {
 public:
  explicit Module(const void* image) : image_(image) {}

  // Kernels are extern "C", and take one structure of parameters by value.
  template <class Parameters>
  void launch(const Operation& operation, std::string_view kernel, LaunchShape shape, const Parameters& parameters) {
    launch_with(operation.stream(), kernel, shape, &parameters);
  }

 private:
  struct Function {
    CUfunction handle;
    unsigned shared_limit;
  };
  struct Loaded {
    CUmodule handle = nullptr;
    std::map<std::string, Function, std::less<>> functions;
  };
  CUfunction function(int device, std::string_view name, unsigned shared_bytes);
  void launch_with(Stream stream, std::string_view kernel, LaunchShape shape, const void* parameters);

  const void* image_;
  std::mutex mutex_;
  std::map<int, Loaded> loaded_;
};

// Loads a cubin, fat binary or PTX on the current device. Throws an Unsupported error if this GPU cannot run it.
CUmodule load_module(const void* image, std::string_view what);

// Enough blocks for `items`, `per_block` to each, up to the most that a launch can have: kernels loop over the rest.
inline unsigned blocks_for(int64_t items, int64_t per_block) {
  return static_cast<unsigned>(std::min<int64_t>((items + per_block - 1) / per_block, (int64_t{1} << 31) - 1));
}

// With room to round it up to whole tiles.
inline int32_t narrowed(int64_t size) {
  constexpr int64_t kMost = INT32_MAX - 1024;
  if (size > kMost) {
    fail(ErrorKind::Unsupported, "a size of ", size, " is too large for this operator on a GPU");
  }
  return static_cast<int32_t>(size);
}

inline LaunchShape thread_each(int64_t items) { return {blocks_for(items, kThreads), kThreads}; }

// An operand of an Operation that may be undefined.
inline const SlimTensor* given(const SlimTensor& tensor) { return tensor.defined() ? &tensor : nullptr; }

// What a kernel that uses the tensor cores computes `dtype` as: they have bfloat16 from sm_80 on.
inline DType tensor_core_dtype(DType dtype, Device device) {
  return dtype == DType::BFloat16 && compute_capability(device.index) < 80 ? DType::Float32 : dtype;
}

}  // namespace slim::cuda
