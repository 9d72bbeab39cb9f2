#include "cuda/ops/blas.h"

#include <library_types.h>

#include <atomic>
#include <mutex>

#include "core/copy.h"
#include "core/dynamic_library.h"
#include "core/views.h"
#include "cuda/libraries.h"

namespace slim::cuda {
namespace {

// The part of cuBLAS's interface that is used, so that building needs none of its headers.
using Handle = struct cublasContext*;
constexpr int kAllocationFailed = 3;
constexpr int kCompute32 = 68;
constexpr int kCompute64 = 70;
constexpr int kComputeTf32 = 77;
constexpr int kDefaultAlgorithm = -1;
constexpr int kNoReducedPrecisionSums = 16;

struct Cublas {
  const char* (*cublasGetStatusString)(int status);
  int (*cublasCreate_v2)(Handle*);
  int (*cublasSetMathMode)(Handle, int mode);
  int (*cublasSetStream_v2)(Handle, cudaStream_t);
  int (*cublasSetWorkspace_v2)(Handle, void* workspace, size_t nbytes);
  int (*cublasGemmEx)(Handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
                      cudaDataType, int lda, const void* b, cudaDataType, int ldb, const void* beta, void* c,
                      cudaDataType, int ldc, int compute, int algorithm);
  int (*cublasGemmStridedBatchedEx)(Handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha,
                                    const void* a, cudaDataType, int lda, int64_t stride_a, const void* b, cudaDataType,
                                    int ldb, int64_t stride_b, const void* beta, void* c, cudaDataType, int ldc,
                                    int64_t stride_c, int batches, int compute, int algorithm);
};

Cublas open_cublas() {
  api();
  std::string problem;
  void* library = open_library("cublas", {"libcublas.so.13", "libcublas.so.12"}, problem);
  if (library == nullptr) {
    fail(ErrorKind::Device, "matrix products and convolutions need cuBLAS, which is missing; install slimtensor with ",
         "its extra [cu13] (", problem, ")");
  }
  Cublas functions{};
#define SLIM_BIND(name) bind_symbol(library, #name, functions.name, ErrorKind::Device)
  SLIM_BIND(cublasGetStatusString);
  SLIM_BIND(cublasCreate_v2);
  SLIM_BIND(cublasSetMathMode);
  SLIM_BIND(cublasSetStream_v2);
  SLIM_BIND(cublasSetWorkspace_v2);
  SLIM_BIND(cublasGemmEx);
  SLIM_BIND(cublasGemmStridedBatchedEx);
#undef SLIM_BIND
  return functions;
}

const Cublas& cublas() {
  static const Cublas functions = open_cublas();
  return functions;
}

void check_cublas(int status, const char* doing) {
  if (status != 0) [[unlikely]] {
    if (const cudaError_t cause = api().cudaGetLastError(); is_fatal(cause)) {
      fail_runtime(cause, doing);
    }
    fail(status == kAllocationFailed ? ErrorKind::OutOfMemory : ErrorKind::Device, "cuBLAS failed while ", doing, ": ",
         cublas().cublasGetStatusString(status));
  }
}

// One thread's handles. Destroying a handle would wait for its device, so a thread that ends leaves its own to the
// next.
class Handles {
 public:
  Handles() = default;
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    const std::scoped_lock lock(spare().mutex);
    for (int device = 0; device < kMaxDevices; ++device) {
      if (own_[device] != nullptr) {
        spare().handles[device].push_back(own_[device]);
      }
    }
  }

  // The device is current.
  Handle of(int device) {
    if (own_[device] == nullptr) {
      own_[device] = take(device);
    }
    return own_[device];
  }

 private:
  struct Spare {
    std::mutex mutex;
    std::array<std::vector<Handle>, kMaxDevices> handles;
  };
  static Spare& spare() {
    static auto* const shared = new Spare;
    return *shared;
  }

  static Handle take(int device) {
    const std::scoped_lock lock(spare().mutex);
    std::vector<Handle>& handles = spare().handles[device];
    if (handles.empty()) {
      Handle created = nullptr;
      check_cublas(cublas().cublasCreate_v2(&created), "starting");
      handles.push_back(created);
    }
    Handle handle = handles.back();
    check_cublas(cublas().cublasSetMathMode(handle, kNoReducedPrecisionSums), "starting");
    handles.pop_back();
    return handle;
  }

  std::array<Handle, kMaxDevices> own_{};
};

constinit std::atomic<bool> tf32_allowed{false};

// What NVIDIA recommends. It comes from the stream's cache, so cuBLAS allocates nothing and streams share nothing.
SlimTensor workspace_for(Device device) {
  const int major = compute_capability(device.index) / 10;
  return empty({int64_t{major >= 9 ? 32 : 4} << 20}, DType::UInt8, device);
}

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return CUDA_R_16F;
    case DType::BFloat16:
      return CUDA_R_16BF;
    case DType::Float32:
      return CUDA_R_32F;
    case DType::Float64:
      return CUDA_R_64F;
    default:
      fail(ErrorKind::Unsupported, "products on a GPU need float16, bfloat16, float32 or float64, got ", dtype);
  }
}

// The distance between the columns of matrices that cuBLAS can read as column-major; 0 if it cannot.
int column_distance(const SlimTensor& matrices) {
  const int64_t rows = matrices.size(1);
  const int64_t distance = matrices.size(2) == 1 ? rows : matrices.stride(2);
  return (rows == 1 || matrices.stride(1) == 1) && distance >= rows && distance <= INT32_MAX
             ? static_cast<int>(distance)
             : 0;
}

struct Factor {
  SlimTensor stored;  // column-major
  int transposed;

  static Factor of(const SlimTensor& matrices) {
    if (column_distance(matrices) != 0) {
      return {matrices, 0};
    }
    SlimTensor flipped = transpose(matrices, 1, 2);
    if (column_distance(flipped) != 0) {
      return {std::move(flipped), 1};
    }
    const SlimTensor distinct = without_broadcasts(matrices, Dims{matrices.stride(0), 1, 1});
    return {transpose(expand(contiguous(distinct), matrices.sizes()), 1, 2), 1};
  }
};

void column_major_gemm(const Operation& operation, const SlimTensor& out, const SlimTensor& left,
                       const SlimTensor& right, double alpha, double beta) {
  thread_local Handles handles;
  const Cublas& library = cublas();
  Handle handle = handles.of(operation.stream().device);
  const Factor a = Factor::of(left);
  const Factor b = Factor::of(right);
  const SlimTensor workspace = workspace_for(operation.device());
  check_cublas(library.cublasSetStream_v2(handle, operation.stream().handle), "choosing a stream");
  check_cublas(library.cublasSetWorkspace_v2(handle, workspace.bytes(), workspace.span_bytes()), "taking a workspace");

  const cudaDataType type = type_of(out.dtype());
  const bool wide = type == CUDA_R_64F;
  const int compute = wide ? kCompute64 : (type == CUDA_R_32F && tf32_allowed.load() ? kComputeTf32 : kCompute32);
  const auto narrow_alpha = static_cast<float>(alpha);
  const auto narrow_beta = static_cast<float>(beta);
  const void* alpha_at = wide ? static_cast<const void*>(&alpha) : &narrow_alpha;
  const void* beta_at = wide ? static_cast<const void*>(&beta) : &narrow_beta;
  const auto batches = static_cast<int>(out.size(0));
  const auto m = static_cast<int>(out.size(1));
  const auto n = static_cast<int>(out.size(2));
  const auto k = static_cast<int>(left.size(2));
  const int lda = column_distance(a.stored);
  const int ldb = column_distance(b.stored);
  const int ldc = column_distance(out);
  check_cublas(batches == 1 ? library.cublasGemmEx(handle, a.transposed, b.transposed, m, n, k, alpha_at,
                                                   a.stored.bytes(), type, lda, b.stored.bytes(), type, ldb, beta_at,
                                                   out.bytes(), type, ldc, compute, kDefaultAlgorithm)
                            : library.cublasGemmStridedBatchedEx(
                                  handle, a.transposed, b.transposed, m, n, k, alpha_at, a.stored.bytes(), type, lda,
                                  a.stored.stride(0), b.stored.bytes(), type, ldb, b.stored.stride(0), beta_at,
                                  out.bytes(), type, ldc, out.stride(0), batches, compute, kDefaultAlgorithm),
               "multiplying matrices");
}

}  // namespace

void require_cublas() { cublas(); }

void allow_tf32(bool allowed) { tf32_allowed.store(allowed); }

void require_gemm_dtype(DType dtype) { type_of(dtype); }

void gemm(const Operation& operation, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b, double alpha,
          double beta) {
  if (std::max({a.size(0), a.size(1), a.size(2), b.size(2)}) > INT32_MAX) {
    fail(ErrorKind::Unsupported, "cuBLAS takes no dimension above ", INT32_MAX, ", got ", a, " and ", b);
  }
  if (const SlimTensor flipped = transpose(out, 1, 2); column_distance(flipped) != 0) {
    column_major_gemm(operation, flipped, transpose(b, 1, 2), transpose(a, 1, 2), alpha, beta);
  } else if (column_distance(out) != 0) {
    column_major_gemm(operation, out, a, b, alpha, beta);
  } else {
    const SlimTensor dense = beta != 0 ? contiguous(out) : empty(out.sizes(), out.dtype(), out.device());
    column_major_gemm(operation, transpose(dense, 1, 2), transpose(b, 1, 2), transpose(a, 1, 2), alpha, beta);
    copy(out, dense);
  }
}

}  // namespace slim::cuda
