// The matrix product behind the stand-ins for cuBLAS and cuBLASLt.
#pragma once

#include <cublas_v2.h>

#include <cstring>

#include "formats.h"
#include "state.h"

namespace cudasim {

inline constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE, kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

// Faults of the layers below have CUDA's codes, of which only these reach here.
template <typename F>
cublasStatus_t api(const char* name, F&& body) {
  const int code = enter(name, body);
  return code == CUDA_ERROR_INVALID_HANDLE    ? CUBLAS_STATUS_NOT_INITIALIZED
         : code == CUDA_ERROR_OUT_OF_MEMORY   ? CUBLAS_STATUS_ALLOC_FAILED
         : code >= CUDA_ERROR_ILLEGAL_ADDRESS ? CUBLAS_STATUS_EXECUTION_FAILED
                                              : static_cast<cublasStatus_t>(code);
}

inline constexpr Format kInt8{0, 7}, kInt32{0, 31};  // with no exponent, a format stands for an integer

inline Format format_of(cudaDataType type) {
  static const std::map<cudaDataType, Format> formats{
      {CUDA_R_16F, kF16}, {CUDA_R_16BF, kBf16}, {CUDA_R_32F, kF32},      {CUDA_R_64F, kF64},
      {CUDA_R_8I, kInt8}, {CUDA_R_32I, kInt32}, {CUDA_R_8F_E4M3, kE4m3}, {CUDA_R_8F_E5M2, kE5m2}};
  require(formats.contains(type), "this data type is not simulated", kUnsupported);
  return formats.at(type);
}

inline size_t size_of(Format format) { return (1 + format.exponent_bits + format.fraction_bits) / 8; }
inline double rounded(double value, Format format) { return decode(encode(value, format), format); }

inline double read(const void* at, Format format) {
  uint64_t bits = 0;
  std::memcpy(&bits, at, size_of(format));
  return format == kInt8    ? static_cast<int8_t>(bits)
         : format == kInt32 ? static_cast<int32_t>(bits)
                            : decode(bits, format);
}

inline void write(void* at, Format format, double value) {
  const uint64_t bits = format == kInt32 ? static_cast<int64_t>(value) : encode(value, format);
  std::memcpy(at, &bits, size_of(format));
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

  // The least that it could take: the library's own tiles are not known.
  Tally work(double beta) const {
    const auto bytes = [&](const Matrix& m) -> uint64_t {
      return m.rows * m.columns * size_of(m.format) * (m.stride != 0 ? batches : 1);
    };
    Tally work{.global_bytes = {bytes(a) + bytes(b) + (beta != 0 ? bytes(c) : 0), bytes(c)}};
    (size_of(a.format) < 4 || inputs == kTf32 ? work.tensor_operations : work.other_operations) =
        2 * c.rows * c.columns * a.columns * batches;
    return work;
  }

  // With alpha 0 neither A nor B is read, and with beta 0 C is not. A bias has a value for each row, and
  // scales have one for each row or column.
  using Values = std::vector<double>;
  void run(State& s, double alpha, double beta, const Values& bias = {}, const Values& row_scales = {1},
           const Values& column_scales = {1}) const {
    const Memory& memory = s.memory;
    s.record("cublas", work(beta));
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
          write(at, c.format,
                alpha * sums[i] * row_scales[i % row_scales.size()] * column_scales[j % column_scales.size()] +
                    (beta == 0 ? 0 : beta * read(at, c.format)) + (bias.empty() ? 0 : bias[i]));
        }
      }
    }
  }
};

// The documented table of compute types and the data types that go with them.
inline void choose_precision(Gemm& gemm, cublasComputeType_t compute, int math_mode) {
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
      is_listed = (in == kF16 || in == kBf16 || in == kF32) && (result == in || result == kF32);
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

inline Matrix operand(const void* start, cudaDataType type, int rows, int columns, int leading, int64_t stride,
                      cublasOperation_t op) {
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C, "unknown operation", kInvalid);
  require(rows >= 0 && columns >= 0, "a dimension is negative", kInvalid);
  const Matrix matrix{start, format_of(type), rows, columns, leading, stride, op != CUBLAS_OP_N};
  if (leading < std::max<int64_t>(1, matrix.stored_rows())) {
    fail(kInvalid, "a leading dimension of %d is too small for %ld rows", leading, matrix.stored_rows());
  }
  return matrix;
}

}  // namespace cudasim
