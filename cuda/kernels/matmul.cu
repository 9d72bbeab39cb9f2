// The product with 4-bit weights, and the step before one of float32 with 8-bit weights.
#include "cuda/kernels/matmul.h"
#include "cuda/kernels/tiles.cuh"

namespace slim::cuda {
namespace {

#if __CUDA_ARCH__ >= 800
__device__ uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// The weights of nibbles i and i + 4. As the last bits of a bfloat16 of 128, a code adds its own value to that.
__device__ uint32_t dequantize(uint32_t word, int i, uint32_t scale_and_zero) {
  constexpr uint32_t k128 = 0x43004300, kOne = 0x3f803f80, kMinus136 = 0xc308c308;
  const uint32_t centred = fma_pairs((word >> 4 * i & 0x000f000f) | k128, kOne, kMinus136);
  return fma_pairs(centred, __byte_perm(scale_and_zero, 0, 0x1010), __byte_perm(scale_and_zero, 0, 0x3232));
}

// The weights are the tensor cores' left factor, so that a single row of input wastes 7 lanes in 8 and not 15 in 16.
// The block's warps take turns along the depth, straight from memory, and add their sums up at the end.
template <int kRowTiles>
__device__ void int4_product(const Int4Parameters& p) {
  constexpr int kWarps = kThreads / 32, kRows = 8 * kRowTiles, kColumns = Int4Parameters::kColumns;
  __shared__ float partial[kWarps][kRows][kColumns + 1];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int row_tiles = (p.rows + kRows - 1) / kRows;
  const int top = blockIdx.x % row_tiles * kRows, left = blockIdx.x / row_tiles * kColumns;
  const int starts[2] = {left, min(left + 8, p.columns - 8)};  // the last block may have only one half
  const int64_t row_pairs = int64_t{p.steps} * p.step_words * 16;
  Fragment sums[kRowTiles] = {};
#pragma unroll 2
  for (int step = warp; step < p.steps; step += kWarps) {
    uint32_t words[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t* from = p.words + ((int64_t{starts[half] / 8} * p.steps + step) * 32 + lane) * p.step_words;
      const uint4 all =
          p.step_words == 4 ? *reinterpret_cast<const uint4*>(from) : uint4{from[0], from[p.step_words - 1], 0, 0};
      memcpy(words[half], &all, sizeof(all));
    }
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      if (w >= p.step_words) {
        break;
      }
      const int word = step * p.step_words + w;
      const uint32_t* scales = p.scales + int64_t{word >> p.group_shift} * p.columns + lane / 4;
      const uint32_t upper = scales[starts[0]], lower = scales[starts[1]];
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const uint32_t weights[4] = {dequantize(words[0][w], i, upper), dequantize(words[1][w], i, lower),
                                     dequantize(words[0][w], i + 1, upper), dequantize(words[1][w], i + 1, lower)};
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile) {
          const int row = min(top + 8 * tile + lane / 4, p.rows - 1);
          const uint32_t* input = p.input + row * row_pairs + word * 16 + 4 * i + lane % 4;
          multiply<BFloat16>(sums[tile], weights, input[0], input[4]);
        }
      }
    }
  }
#pragma unroll
  for (int j = 0; j < 4 * kRowTiles; ++j) {
    partial[warp][j / 4 * 8 + lane % 4 * 2 + j % 2][lane / 4 + j % 4 / 2 * 8] = sums[j / 4][j % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * kColumns; i += kThreads) {
    const int row = i / kColumns, column = i % kColumns;
    if (top + row < p.rows && left + column < p.columns) {
      float sum = 0;
#pragma unroll
      for (int from = 0; from < kWarps; ++from) {
        sum += partial[from][row][column];
      }
      p.out[int64_t{top + row} * p.columns + left + column] = BFloat16(sum);
    }
  }
}
#endif

__device__ void cut_into_pieces(const PiecesParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    float rest = p.whole[i];
#pragma unroll
    for (int piece = 2; piece >= 0; --piece) {
      const uint32_t top = rest == rest ? bits_as<uint32_t>(rest) & 0xffff0000 : 0x7fc00000;
      p.pieces[piece * p.count + i] = top >> 16;
      rest = isfinite(rest) ? rest - bits_as<float>(top) : 0;
    }
  });
}

}  // namespace

SLIM_KERNEL(bfloat16_pieces, PiecesParameters, cut_into_pieces)
#if __CUDA_ARCH__ >= 800
SLIM_KERNEL(int4_rows_8, Int4Parameters, int4_product<1>)
SLIM_KERNEL(int4_rows_32, Int4Parameters, int4_product<4>)
#endif

}  // namespace slim::cuda
