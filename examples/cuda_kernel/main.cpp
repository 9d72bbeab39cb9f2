// axpy FATBIN: launches a hand-written kernel on slimtensor's tensors, in order with its copies on the current stream.
#include <cuda.h>

#include <cstdio>
#include <memory>
#include <numeric>
#include <slimtensor/guards.hpp>
#include <vector>

namespace {

using slimtensor::check;
using Tensor = std::unique_ptr<AtenTensorOpaque, decltype(&aoti_torch_delete_tensor_object)>;

constexpr int kDevice = 0;
constexpr int kBlock = 256;

void check(CUresult status) {
  if (status != CUDA_SUCCESS) {
    const char* cause = nullptr;
    cuGetErrorString(status, &cause);
    throw std::runtime_error(cause != nullptr ? cause : "the CUDA driver failed");
  }
}

Tensor view_of(std::vector<float>& values) {
  const int64_t size = static_cast<int64_t>(values.size()), stride = 1;
  AtenTensorHandle view;
  check(aoti_torch_create_tensor_from_blob(values.data(), 1, &size, &stride, 0, aoti_torch_dtype_float32(),
                                           aoti_torch_device_type_cpu(), -1, &view));
  return {view, aoti_torch_delete_tensor_object};
}

Tensor on_gpu(int64_t size) {
  const int64_t stride = 1;
  AtenTensorHandle tensor;
  check(aoti_torch_empty_strided(1, &size, &stride, aoti_torch_dtype_float32(), aoti_torch_device_type_cuda(), kDevice,
                                 &tensor));
  return {tensor, aoti_torch_delete_tensor_object};
}

void* data_of(const Tensor& tensor) {
  void* data;
  check(aoti_torch_get_data_ptr(tensor.get(), &data));
  return data;
}

// x and y are contiguous vectors of one length.
Tensor axpy(CUfunction kernel, float a, const Tensor& x, const Tensor& y) {
  int64_t size;
  void* stream;
  check(aoti_torch_get_numel(x.get(), &size));
  check(aoti_torch_get_current_cuda_stream(kDevice, &stream));
  Tensor out = on_gpu(size);
  void* data[] = {data_of(x), data_of(y), data_of(out)};
  int count = static_cast<int>(size);
  void* arguments[] = {&a, &data[0], &data[1], &data[2], &count};
  check(cuLaunchKernel(kernel, (count + kBlock - 1) / kBlock, 1, 1, kBlock, 1, 1, 0, static_cast<CUstream>(stream),
                       arguments, nullptr));
  return out;
}

void run(const char* fatbin, void* stream) {
  const slimtensor::StreamGuard guard(stream, kDevice);
  std::vector<float> x(1000), y(x.size(), 0.5F), result(x.size());
  std::iota(x.begin(), x.end(), 0.0F);
  const Tensor gpu_x = on_gpu(static_cast<int64_t>(x.size())), gpu_y = on_gpu(static_cast<int64_t>(y.size()));
  check(aoti_torch_copy_(gpu_x.get(), view_of(x).get(), 0));
  check(aoti_torch_copy_(gpu_y.get(), view_of(y).get(), 0));

  CUmodule module;
  CUfunction kernel;
  check(cuModuleLoad(&module, fatbin));  // into the context that those copies made current
  check(cuModuleGetFunction(&kernel, module, "axpy"));
  check(aoti_torch_copy_(view_of(result).get(), axpy(kernel, 2, gpu_x, gpu_y).get(), 0));  // which waits for it
  check(cuModuleUnload(module));
  std::printf("first %g, last %g, sum %.0f\n", result.front(), result.back(),
              std::accumulate(result.begin(), result.end(), 0.0));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    throw std::invalid_argument("give the path of axpy.fatbin");
  }
  void* stream;
  check(slim_cuda_stream_create(kDevice, &stream));
  run(argv[1], stream);
  check(slim_cuda_stream_destroy(stream, kDevice));
} catch (const std::exception& error) {
  std::fprintf(stderr, "axpy: %s\n", error.what());
  return 1;
}
