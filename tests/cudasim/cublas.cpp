// libcublas: handles and the general matrix products.
#include <cublas_v2.h>

#include <cstring>

#include "formats.h"
#include "state.h"

using namespace cudasim;

namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE, kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

// Faults of the layers below have CUDA's codes, of which only these reach here.
template <typename F>
cublasStatus_t api(const char* name, F&& body) {
  const int code = enter(name, body);
  return code == CUDA_ERROR_INVALID_HANDLE    ? CUBLAS_STATUS_NOT_INITIALIZED
         : code == CUDA_ERROR_OUT_OF_MEMORY   ? CUBLAS_STATUS_ALLOC_FAILED
         : code >= CUDA_ERROR_ILLEGAL_ADDRESS ? CUBLAS_STATUS_EXECUTION_FAILED
                                              : static_cast<cublasStatus_t>(code);
}

Format format_of(cudaDataType type) {
  require(type == CUDA_R_16F || type == CUDA_R_16BF || type == CUDA_R_32F || type == CUDA_R_64F,
          "only real floating-point types are simulated", kUnsupported);
  return type == CUDA_R_16F ? kF16 : type == CUDA_R_16BF ? kBf16 : type == CUDA_R_32F ? kF32 : kF64;
}

size_t size_of(Format format) { return (1 + format.exponent_bits + format.fraction_bits) / 8; }
double rounded(double value, Format format) { return decode(encode(value, format), format); }

double read(const void* at, Format format) {
  uint64_t bits = 0;
  std::memcpy(&bits, at, size_of(format));
  return decode(bits, format);
}

// A batch of column-major matrices, seen as rows x columns after any transposition.
struct Matrix {
  const void* start;
  Format format;
  int64_t rows, columns, leading, stride;
  bool is_transposed;

  int64_t stored_rows() const { return is_transposed ? columns : rows; }
  int64_t offset(int64_t row, int64_t column) const {
    return (is_transposed ? row * leading + column : column * leading + row) * size_of(format);
  }
  std::byte* bytes(const Memory& memory, int device, int64_t index) const {
    const uint64_t address = reinterpret_cast<uint64_t>(start) + index * stride * size_of(format);
    require(address % size_of(format) == 0, "a matrix is misaligned", CUDA_ERROR_MISALIGNED_ADDRESS);
    return memory.bytes(address, offset(rows - 1, columns - 1) + size_of(format), device, CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  // Column-major and dense, rounded to `precision`.
  std::vector<double> values(const Memory& memory, int device, int64_t index, Format precision) const {
    const std::byte* from = bytes(memory, device, index);
    std::vector<double> result(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const double value = read(from + offset(i % rows, i / rows), format);
      result[i] = precision == format ? value : rounded(value, precision);
    }
    return result;
  }
};

struct Gemm {
  Matrix a, b, c;
  int batches;
  Format inputs{}, scalars{};  // the precisions of the factors, and of alpha, beta and the sums
  int device = 0;

  // With alpha 0 neither A nor B is read, and with beta 0 C is not.
  void run(const Memory& memory, double alpha, double beta) const {
    const int64_t depth = alpha == 0 ? 0 : a.columns;
    for (int batch = 0; batch < batches; ++batch) {
      const auto left = depth == 0 ? std::vector<double>() : a.values(memory, device, batch, inputs);
      const auto right = depth == 0 ? std::vector<double>() : b.values(memory, device, batch, inputs);
      std::byte* result = c.bytes(memory, device, batch);
      for (int64_t j = 0; j < c.columns; ++j) {
        std::vector<double> sums(c.rows);
        for (int64_t k = 0; k < depth; ++k) {
          for (int64_t i = 0; i < c.rows; ++i) {
            const double sum = sums[i] + left[k * c.rows + i] * right[j * depth + k];
            sums[i] = scalars == kF16 ? rounded(sum, kF16) : scalars == kF32 ? static_cast<float>(sum) : sum;
          }
        }
        for (int64_t i = 0; i < c.rows; ++i) {
          std::byte* at = result + c.offset(i, j);
          const uint64_t bits = encode(alpha * sums[i] + (beta == 0 ? 0 : beta * read(at, c.format)), c.format);
          std::memcpy(at, &bits, size_of(c.format));
        }
      }
    }
  }
};

// The documented table of compute types and the data types that go with them.
void choose_precision(Gemm& gemm, cublasComputeType_t compute, int math_mode) {
  const Format in = gemm.a.format, result = gemm.c.format;
  gemm.inputs = gemm.scalars = in;
  bool is_listed = false;
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      is_listed = in == kF16 && result == kF16;
      break;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      is_listed = in == kF64 && result == kF64;
      break;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      is_listed = in != kF64 && (result == in || result == kF32);
      gemm.scalars = kF32;
      if (in == kF32 && compute == CUBLAS_COMPUTE_32F && (math_mode & 15) == CUBLAS_TF32_TENSOR_OP_MATH) {
        gemm.inputs = kTf32;
      }
      break;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      is_listed = in == kF32 && result == kF32;
      gemm.inputs = compute == CUBLAS_COMPUTE_32F_FAST_TF32  ? kTf32
                    : compute == CUBLAS_COMPUTE_32F_FAST_16F ? kF16
                                                             : kBf16;
      break;
    default:
      break;
  }
  require(is_listed && gemm.b.format == in, "the data types do not go with the compute type", kUnsupported);
}

Matrix operand(const void* start, cudaDataType type, int rows, int columns, int leading, int64_t stride,
               cublasOperation_t op) {
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C, "unknown operation", kInvalid);
  require(rows >= 0 && columns >= 0, "a dimension is negative", kInvalid);
  const Matrix matrix{start, format_of(type), rows, columns, leading, stride, op != CUBLAS_OP_N};
  if (leading < std::max<int64_t>(1, matrix.stored_rows())) {
    fail(kInvalid, "a leading dimension of %d is too small for %ld rows", leading, matrix.stored_rows());
  }
  return matrix;
}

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
  s.enqueue(stream,
            {[&memory, gemm, alpha = scalar(alpha), beta = scalar(beta)] { gemm.run(memory, alpha(), beta()); }, {}});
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
