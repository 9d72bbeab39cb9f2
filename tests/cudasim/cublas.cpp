// libcublas: handles and the general matrix products.
#include "gemm.h"

using namespace cudasim;

namespace {

void submit(State& s, cublasHandle_t handle, Gemm gemm, const void* alpha, const void* beta,
            cublasComputeType_t compute) {
  const BlasHandle& blas = s.blas_handles.at(handle);
  gemm.device = blas.device;
  require(gemm.batches >= 0, "the batch count is negative", kInvalid);
  require(alpha != nullptr && beta != nullptr, "alpha or beta is null", kInvalid);
  choose_precision(gemm, compute, blas.math_mode);
  Stream& stream = s.stream(blas.stream);
  require(s.context() == blas.device && stream.device == blas.device,
          "the handle, its stream and the current device do not agree", CUBLAS_STATUS_EXECUTION_FAILED);
  if (gemm.c.rows == 0 || gemm.c.columns == 0 || gemm.batches == 0) {
    return;
  }
  require(gemm.batches == 1 || gemm.c.stride != 0, "the results of a batch overlap", kInvalid);
  const Memory& memory = s.memory;
  const auto scalar = [&](const void* pointer) -> std::function<double()> {
    if (blas.scalars_on_device) {
      return [&memory, gemm, at = Matrix{pointer, gemm.scalars, 1, 1, 1, 0, false}] {
        return read(at.bytes(memory, gemm.device, 0), at.format);
      };
    }
    require(!memory.is_device_address(reinterpret_cast<uint64_t>(pointer)),
            "a scalar is on the device in host pointer mode", kInvalid);
    return [value = read(pointer, gemm.scalars)] { return value; };
  };
  s.enqueue(stream, {[&s, gemm, alpha = scalar(alpha), beta = scalar(beta)] { gemm.run(s, alpha(), beta()); }, {}});
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the requested functionality is not supported";
    default:
      return "an internal operation failed";
  }
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return api(__func__, [&](State& s) {
    s.is_initialized = true;
    s.blas_handles.add(handle, {s.context()});
  });
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return api(__func__, [&](State& s) {
    const int device = s.blas_handles.at(handle).device;
    s.blas_handles.remove(handle);
    s.synchronize_device(device);
  });
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return api(__func__, [&](State& s) { s.blas_handles.at(handle).stream = stream; });
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t size) {
  return api(__func__, [&](State& s) {
    const int device = s.blas_handles.at(handle).device;
    const auto address = reinterpret_cast<uint64_t>(workspace);
    require(address % 256 == 0, "the workspace is not aligned to 256 bytes", kInvalid);
    if (size != 0) {
      s.memory.reach(address, size, device, kInvalid);
    }
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return api(__func__, [&](State& s) {
    const unsigned basic = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    require(basic <= CUBLAS_TF32_TENSOR_OP_MATH, "unknown math mode", kInvalid);
    s.blas_handles.at(handle).math_mode = mode;
  });
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) {
  return api(__func__, [&](State& s) {
    require(static_cast<unsigned>(mode) <= CUBLAS_POINTER_MODE_DEVICE, "unknown pointer mode", kInvalid);
    s.blas_handles.at(handle).scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE;
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
  return api(__func__, [&](State& s) {
    submit(s, handle,
           {operand(a, a_type, m, k, lda, 0, a_op), operand(b, b_type, k, n, ldb, 0, b_op),
            operand(c, c_type, m, n, ldc, 0, CUBLAS_OP_N), 1},
           alpha, beta, compute);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
  return api(__func__, [&](State& s) {
    submit(s, handle,
           {operand(a, a_type, m, k, lda, a_stride, a_op), operand(b, b_type, k, n, ldb, b_stride, b_op),
            operand(c, c_type, m, n, ldc, c_stride, CUBLAS_OP_N), batches},
           alpha, beta, compute);
  });
}
