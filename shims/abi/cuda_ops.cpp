#include "abi/cuda_operands.h"
#include "core/copy.h"
#include "cuda/ops/blas.h"
#include "cuda/ops/ops.h"
#include "slimtensor/ops_cuda.h"

using namespace slim;
using namespace slim::abi;

AOTITorchError aoti_torch_cuda_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2) {
  return guarded([&] { cuda::matmul(ops::check_matmul(2, on_gpu(out), on_gpu(self), on_gpu(mat2))); });
}

AOTITorchError aoti_torch_cuda_bmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2) {
  return guarded([&] { cuda::matmul(ops::check_matmul(3, on_gpu(out), on_gpu(self), on_gpu(mat2))); });
}

AOTITorchError aoti_torch_cuda_addmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat1,
                                         AtenTensorHandle mat2, double beta, double alpha) {
  return guarded(
      [&] { cuda::matmul(ops::check_matmul(2, on_gpu(out), on_gpu(mat1), on_gpu(mat2), &on_gpu(self), beta, alpha)); });
}

AOTITorchError aoti_torch_cuda_baddbmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle batch1,
                                           AtenTensorHandle batch2, double beta, double alpha) {
  return guarded([&] {
    cuda::matmul(ops::check_matmul(3, on_gpu(out), on_gpu(batch1), on_gpu(batch2), &on_gpu(self), beta, alpha));
  });
}

AOTITorchError aoti_torch_cuda_convolution(AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias,
                                           const int64_t* stride, int64_t stride_len_, const int64_t* padding,
                                           int64_t padding_len_, const int64_t* dilation, int64_t dilation_len_,
                                           int32_t transposed, const int64_t* output_padding,
                                           int64_t output_padding_len_, int64_t groups, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cuda::convolution(ops::check_convolution(
        on_gpu(input), on_gpu(weight), optional_on_gpu(bias), ints(stride, stride_len_), ints(padding, padding_len_),
        ints(dilation, dilation_len_), transposed != 0, ints(output_padding, output_padding_len_), groups));
  });
}

AOTITorchError slim_cuda_allow_tf32(int32_t allowed) {
  return guarded([&] { cuda::allow_tf32(allowed != 0); });
}

AOTITorchError aoti_torch_cuda_sort(AtenTensorHandle self, int64_t dim, int32_t descending, AtenTensorHandle* ret0,
                                    AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cuda::sort(ops::check_sort(on_gpu(self), dim, descending != 0)); });
}

AOTITorchError aoti_torch_cuda_sort_stable(AtenTensorHandle self, int32_t* /*stable*/, int64_t dim, int32_t descending,
                                           AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cuda::sort(ops::check_sort(on_gpu(self), dim, descending != 0)); });
}

AOTITorchError aoti_torch_cuda_topk(AtenTensorHandle self, int64_t k, int64_t dim, int32_t largest, int32_t /*sorted*/,
                                    AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cuda::sort(ops::check_topk(on_gpu(self), k, dim, largest != 0)); });
}

AOTITorchError aoti_torch_cuda_cumsum(AtenTensorHandle self, int64_t dim, int32_t* dtype, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    const auto wanted = dtype != nullptr ? std::optional(dtype_from_code(*dtype)) : std::nullopt;
    return cuda::cumsum(ops::check_scan(on_gpu(self), dim, wanted));
  });
}

AOTITorchError aoti_torch_cuda_nonzero(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cuda::nonzero(on_gpu(self)); });
}

AOTITorchError aoti_torch_cuda_index_Tensor(AtenTensorHandle self, const AtenTensorHandle** indices,
                                            int64_t indices_len_, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cuda::gather(ops::check_index(on_gpu(self), index_list(indices, indices_len_), cuda::nonzero));
  });
}

AOTITorchError aoti_torch_cuda_index_put(AtenTensorHandle self, const AtenTensorHandle** indices, int64_t indices_len_,
                                         AtenTensorHandle values, int32_t accumulate, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    SlimTensor out = clone(on_gpu(self));
    cuda::index_put(out, out, index_list(indices, indices_len_), unwrap_aligned(values), accumulate != 0);
    return out;
  });
}

AOTITorchError aoti_torch_cuda_scatter_src_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                               AtenTensorHandle index, AtenTensorHandle src) {
  return guarded(
      [&] { cuda::scatter(ops::begin_scatter(on_gpu(out), on_gpu(self), dim, on_gpu(index), on_gpu(src))); });
}

AOTITorchError aoti_torch_cuda_scatter_value_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                 AtenTensorHandle index, double value) {
  return guarded([&] { cuda::scatter_value(on_gpu(out), on_gpu(self), dim, on_gpu(index), value); });
}

AOTITorchError aoti_torch_cuda_scatter_reduce_two_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                      AtenTensorHandle index, AtenTensorHandle src, const char* reduce,
                                                      int32_t include_self) {
  return guarded([&] {
    cuda::scatter(ops::begin_scatter(on_gpu(out), on_gpu(self), dim, on_gpu(index), on_gpu(src),
                                     ops::reduce_from_name(&deref(reduce, "the reduction")), include_self != 0));
  });
}

AOTITorchError aoti_torch_cuda_rand(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                    int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                    AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    const auto gpu = static_cast<int32_t>(DeviceType::CUDA);
    require(optional_of(device).value_or(gpu) == gpu && optional_of(layout).value_or(0) == 0,
            "expected a strided tensor on a GPU");
    return cuda::rand(ints(size, size_len_), dtype != nullptr ? dtype_from_code(*dtype) : DType::Float32,
                      device_from_codes(gpu, device != nullptr ? device_index_ : -1));
  });
}

AOTITorchError aoti_torch_cuda_randint_low_out(AtenTensorHandle out, int64_t low, int64_t high, const int64_t* size,
                                               int64_t size_len_) {
  return guarded([&] {
    require(on_gpu(out).sizes() == Dims(ints(size, size_len_)), "the output must have sizes ", ints(size, size_len_),
            ", got ", on_gpu(out));
    cuda::randint(on_gpu(out), low, high);
  });
}
