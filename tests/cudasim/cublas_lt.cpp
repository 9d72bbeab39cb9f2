// libcublasLt: one column-major product with D in the place of C, a bias, int8, and FP8 with scales.
#include <cublasLt.h>

#include <algorithm>
#include <array>

#include "gemm.h"

using namespace cudasim;

namespace {

constexpr uint64_t kAlgorithmTag = 0x51a17e;
constexpr size_t kWorkspace = 1024;  // what the one algorithm needs, where it may have any

struct Description {
  cublasComputeType_t compute;
  cudaDataType scale_type;
  int32_t a_op = CUBLAS_OP_N, b_op = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr, *a_scale = nullptr, *b_scale = nullptr;
  int32_t a_scaling = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, b_scaling = a_scaling;
};

struct Layout {
  cudaDataType type;
  uint64_t rows, columns;
  int64_t leading;
};

struct Preferences {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // of A, B, C and D
};

// The state's lock guards these too.
struct Objects {
  Handles<int> devices{"cuBLASLt handle"};
  Handles<Description> descriptions{"product descriptor"};
  Handles<Layout> layouts{"matrix layout"};
  Handles<Preferences> preferences{"set of preferences"};
};
Objects& objects = *new Objects;

template <typename T>
void assign(T& attribute, const void* value, size_t size) {
  require(value != nullptr && size == sizeof(T), "the value has not the size of the attribute", kInvalid);
  std::memcpy(&attribute, value, size);
}

Matrix matrix_of(const void* start, cublasLtMatrixLayout_t handle, int32_t op = CUBLAS_OP_N) {
  const Layout& layout = objects.layouts.at(handle);
  const bool plain = op == CUBLAS_OP_N;
  return operand(start, layout.type, plain ? layout.rows : layout.columns, plain ? layout.columns : layout.rows,
                 layout.leading, 0, static_cast<cublasOperation_t>(op));
}

bool is_fp8(Format format) { return format == kE4m3 || format == kE5m2; }

// Sets the precisions, and says whether the documented kernels cover the product.
bool has_kernel(Gemm& gemm, const Description& description, const Preferences& limits, int sm) {
  const auto &a = gemm.a, &b = gemm.b, &c = gemm.c;
  require(a.rows == c.rows && a.columns == b.rows && b.columns == c.columns, "the shapes do not agree", kInvalid);
  const bool biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
  require(biased || description.epilogue == CUBLASLT_EPILOGUE_DEFAULT, "this epilogue is not simulated", kUnsupported);
  require(!biased || description.bias != nullptr, "the bias is null", kInvalid);
  require(is_fp8(a.format) || (description.a_scale == nullptr && description.b_scale == nullptr), "only FP8 has scales",
          kInvalid);
  const auto aligned = [&](uint32_t bytes) {
    return std::ranges::min(limits.alignments) >= bytes && a.is_transposed && !b.is_transposed &&
           std::ranges::all_of(std::array{a, b, c}, [&](const Matrix& m) {
             return m.leading * size_of(m.format) % bytes == 0 && m.stored_rows() * size_of(m.format) % bytes == 0;
           });
  };
  bool covered = true;
  if (a.format == kInt8) {
    gemm.inputs = kInt8;
    gemm.scalars = kInt32;
    covered = b.format == kInt8 && c.format == kInt32 && description.compute == CUBLAS_COMPUTE_32I && !biased &&
              aligned(4) && c.rows % 4 == 0;
  } else if (is_fp8(a.format)) {
    gemm.inputs = gemm.scalars = kF32;
    covered = sm >= 89 && is_fp8(b.format) && (a.format == kE4m3 || b.format == kE4m3) && aligned(16) &&
              description.compute == CUBLAS_COMPUTE_32F &&
              (c.format == kF16 || c.format == kBf16 || (c.format == kF32 && !biased));
    const bool vectors = description.a_scaling == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    covered &= description.a_scaling == description.b_scaling && (vectors ? sm == 90 : description.a_scaling == 0);
  } else {
    choose_precision(gemm, description.compute, 0);
  }
  require(format_of(description.scale_type) == gemm.scalars, "the scale type does not go with the compute type",
          kUnsupported);
  return covered;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return api(__func__, [&](State& s) {
    s.is_initialized = true;
    objects.devices.add(handle, s.context());
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return api(__func__, [&](State&) { objects.devices.remove(handle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* result, cublasComputeType_t compute, cudaDataType scale) {
  return api(__func__, [&](State&) { objects.descriptions.add(result, {compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return api(__func__, [&](State&) { objects.descriptions.remove(description); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  return api(__func__, [&](State&) {
    Description& description = objects.descriptions.at(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA:
        return assign(description.a_op, value, size);
      case CUBLASLT_MATMUL_DESC_TRANSB:
        return assign(description.b_op, value, size);
      case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return assign(description.epilogue, value, size);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return assign(description.bias, value, size);
      case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
        return assign(description.a_scale, value, size);
      case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return assign(description.b_scale, value, size);
      case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
        return assign(description.a_scaling, value, size);
      case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
        return assign(description.b_scaling, value, size);
      default:
        fail(kInvalid, "attribute %d is not simulated", attribute);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* result, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return api(__func__, [&](State&) { objects.layouts.add(result, {type, rows, columns, leading}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return api(__func__, [&](State&) { objects.layouts.remove(layout); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* result) {
  return api(__func__, [&](State&) { objects.preferences.add(result, {}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preferences) {
  return api(__func__, [&](State&) { objects.preferences.remove(preferences); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t size) {
  return api(__func__, [&](State&) {
    Preferences& preferences = objects.preferences.at(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return assign(preferences.workspace, value, size);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return assign(preferences.reductions, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return assign(preferences.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, size);
      default:
        fail(kInvalid, "preference %d is not simulated", attribute);
    }
  });
}

// The algorithm that it gives relies on all the alignment that it was promised, as a real one may.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preferences, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const cublasStatus_t status = api(__func__, [&](State& s) {
    const Description& description = objects.descriptions.at(product);
    const Preferences& limits = objects.preferences.at(preferences);
    require(wanted > 0 && results != nullptr && found != nullptr, "there is no room for a result", kInvalid);
    Gemm gemm{matrix_of(nullptr, a, description.a_op), matrix_of(nullptr, b, description.b_op), matrix_of(nullptr, c),
              1};
    *found = has_kernel(gemm, description, limits, s.controls.sm[objects.devices.at(handle)]);
    const auto [of_a, of_b, of_c, of_d] = limits.alignments;
    const size_t workspace = limits.workspace >= kWorkspace ? kWorkspace : 0;
    results[0] = {{{kAlgorithmTag, workspace, of_a, of_b, of_c, of_d}}, workspace, CUBLAS_STATUS_SUCCESS, 1, {}};
  });
  return status == CUBLAS_STATUS_SUCCESS && *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_size, cudaStream_t queue) {
  return api(__func__, [&](State& s) {
    const Description description = objects.descriptions.at(product);
    require(alpha != nullptr && beta != nullptr, "alpha or beta is null", kInvalid);
    require(c == d && c_layout == d_layout, "only a product in place is simulated", kUnsupported);
    require(algorithm != nullptr && algorithm->data[0] == kAlgorithmTag, "the algorithm is no heuristic's", kInvalid);
    Gemm gemm{matrix_of(a, a_layout, description.a_op), matrix_of(b, b_layout, description.b_op),
              matrix_of(d, d_layout), 1};
    gemm.device = objects.devices.at(handle);
    Preferences promised;
    const std::array<const void*, 4> starts{a, b, c, d};
    for (size_t i = 0; i < starts.size(); ++i) {
      promised.alignments[i] = algorithm->data[2 + i];
      require(reinterpret_cast<uint64_t>(starts[i]) % promised.alignments[i] == 0,
              "a matrix is less aligned than the algorithm was promised", CUDA_ERROR_MISALIGNED_ADDRESS);
    }
    require(has_kernel(gemm, description, promised, s.controls.sm[gemm.device]), "there is no such kernel",
            kUnsupported);
    const auto scratch = reinterpret_cast<uint64_t>(workspace);
    require(workspace_size >= algorithm->data[1] && scratch % 256 == 0, "the workspace is short or misaligned",
            kInvalid);
    Stream& stream = s.stream(queue);
    require(s.context() == gemm.device && stream.device == gemm.device,
            "the handle, the stream and the current device do not agree", CUBLAS_STATUS_EXECUTION_FAILED);
    const Memory& memory = s.memory;
    const auto run = [=, &s, &memory, times = read(alpha, gemm.scalars), plus = read(beta, gemm.scalars),
                      used = algorithm->data[1]] {
      const auto column = [&](const void* start, Format format, int64_t rows) {
        return Matrix{start, format, rows, 1, rows, 0, false}.values(memory, gemm.device, 0, format);
      };
      const auto scales = [&](const void* at, int64_t count) {
        require(reinterpret_cast<uint64_t>(at) % (description.a_scaling != 0 ? 16 : 4) == 0, "scales are misaligned",
                CUDA_ERROR_MISALIGNED_ADDRESS);
        return at != nullptr ? column(at, kF32, description.a_scaling != 0 ? count : 1) : std::vector{1.0};
      };
      if (used != 0) {
        std::memset(memory.bytes(scratch, used, gemm.device, CUDA_ERROR_ILLEGAL_ADDRESS), kPoison, used);
      }
      const bool biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
      gemm.run(s, times, plus, biased ? column(description.bias, gemm.c.format, gemm.c.rows) : std::vector<double>(),
               scales(description.a_scale, gemm.c.rows), scales(description.b_scale, gemm.c.columns));
    };
    s.enqueue(stream, {run, {}});
  });
}
