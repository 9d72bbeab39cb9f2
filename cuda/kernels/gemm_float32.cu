#include "cuda/kernels/implicit_gemm.cuh"

namespace slim::cuda {
namespace {

// Adds the splits up, in their order, and writes the result.
__device__ void finish(const GemmParameters& p) {
  constexpr int kRows = GemmParameters::kFinishRows, kColumns = GemmParameters::kFinishColumns;
  __shared__ Writer<float, kRows, kColumns> writer;
  const GemmTile tile = find_tile<kRows, kColumns>(p);
  writer.prepare(p, tile, false);
  __syncthreads();
  writer.write<kRows>(p, tile, false, 0, [&](int row, int column) {
    const float* part = p.parts + (int64_t{tile.group} * p.rows + tile.top + row) * p.columns + tile.left + column;
    Four<float> sums{};
#pragma unroll 4
    for (int i = 0; i < p.splits; ++i, part += int64_t{p.groups} * p.rows * p.columns) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        sums.values[j] += tile.left + column + j < p.columns ? part[j] : 0;
      }
    }
    return sums;
  });
}

}  // namespace

SLIM_KERNEL_OF(GemmTiling::kBlock, finish_gemm, GemmParameters, finish)
SLIM_GEMM(gemm_plain_float32_narrow, Plain32, Narrow, float)
SLIM_GEMM(gemm_plain_float64_narrow, Plain64, Narrow, double)
#if __CUDA_ARCH__ >= 800
SLIM_GEMMS(gemm_tf32, Tf32, float)
SLIM_GEMMS(gemm_float32, ThreeTf32, float)
SLIM_WIDE_GEMMS(gemm_float32_across, ThreeTf32, float, float, true)
#endif

}  // namespace slim::cuda
