// axpy as an operator of PyTorch's stable ABI, which slimtensor and PyTorch both load. Only its headers are needed.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "axpy.cu"

namespace {

using torch::stable::Tensor;

Tensor launch(double a, const Tensor& x, const Tensor& y) {
  STD_TORCH_CHECK(x.sizes().equals(y.sizes()) && x.device() == y.device() && x.numel() < (1 << 30),
                  "expected tensors of one shape, on one GPU");
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  const Tensor dense_x = torch::stable::contiguous(x), dense_y = torch::stable::contiguous(y);
  Tensor out = torch::stable::empty_like(dense_x);
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
  const int count = static_cast<int>(x.numel());
  axpy<<<count / 256 + 1, 256, 0, static_cast<cudaStream_t>(stream)>>>(
      static_cast<float>(a), dense_x.const_data_ptr<float>(), dense_y.const_data_ptr<float>(),
      out.mutable_data_ptr<float>(), count);
  STD_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

}  // namespace

// It only queues work on the current stream, so slimtensor may replay it in a CUDA graph.
extern "C" const char* const slim_device_only_operators[] = {"example::axpy", nullptr};

STABLE_TORCH_LIBRARY_FRAGMENT(example, library) { library.def("axpy(float a, Tensor x, Tensor y) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(example, CUDA, library) { library.impl("axpy", TORCH_BOX(&launch)); }
