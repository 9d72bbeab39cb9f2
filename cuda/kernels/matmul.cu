// Products that cuBLAS does not have: of 4-bit weights, and of groups whose sizes are on the device.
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

// The part of the problem that a block has.
struct GroupTile {
  int group, top, bottom, begin, end;  // rows from `top` below `bottom`; depth from `begin` below `end`
};

// With ragged rows, each group starts a tile of its own, and the rows after the last are a group with no depth.
__device__ GroupTile find_tile(const GroupedParameters& p, int slot) {
  constexpr int kTile = GroupedParameters::kTile;
  int begin = 0;
#pragma unroll 1
  for (int group = 0; group < p.groups; ++group) {
    const int end = p.ends[group];
    if (end < begin || end > (p.ragged_rows ? p.rows : p.depth)) {
      SLIM_FAIL("offsets must rise from 0 to at most the ragged size");
      return {};
    }
    const int tiles = p.ragged_rows ? (end - begin + kTile - 1) / kTile : p.row_tiles;
    if (slot < tiles) {
      return p.ragged_rows ? GroupTile{group, begin + slot * kTile, end, 0, p.depth}
                           : GroupTile{group, slot * kTile, p.rows, begin, end};
    }
    slot -= tiles;
    begin = end;
  }
  return {0, begin + slot * kTile, p.rows, 0, 0};
}

// A warp has 16 of the tile's rows. The next 128 bytes of depth load while these are multiplied.
template <class T>
__device__ void grouped_product(const GroupedParameters& p) {
  constexpr int kTile = GroupedParameters::kTile, kBlock = GroupedParameters::kBlock, kDepth = 128 / sizeof(T);
  using Rows = Tile<T, kDepth>;
  __shared__ uint4 shared[2][2][kTile * Rows::kChunks];
  const GroupTile own = find_tile(p, blockIdx.x / p.column_tiles);
  const int left = blockIdx.x % p.column_tiles * kTile, warp_top = threadIdx.x / 32 * 16;
  if (own.top >= own.bottom) {
    return;
  }
  const auto load_factor = [&](Rows tile, const GroupedParameters::Matrices& from, int top, int bottom, int at) {
    const T* first = static_cast<const T*>(from.data) + own.group * from.group_stride + top * from.row_stride +
                     at * from.column_stride;
    const int rows = bottom - top, depth = own.end - at;
    if (from.in_chunks && (own.begin | own.end) % Rows::kItems == 0) {
      tile.template load<kTile, kBlock>([&](int row) { return first + row * from.row_stride; }, rows, depth);
      return;
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < kTile * kDepth; i += kBlock) {  // along whichever side is dense
      const int row = from.row_stride == 1 ? i % kTile : i / kDepth, k = from.row_stride == 1 ? i / kTile : i % kDepth;
      reinterpret_cast<T*>(tile.at(row, k / Rows::kItems))[k % Rows::kItems] =
          row < rows && k < depth ? first[row * from.row_stride + k * from.column_stride] : T{};
    }
  };
  const auto load_both = [&](int stage, int at) {
    if (at < own.end) {
      load_factor({shared[stage][0]}, p.a, own.top, own.bottom, at);
      load_factor({shared[stage][1]}, p.b, left, p.columns, at);
    }
  };
  Fragment sums[kTile / 8] = {};
  load_both(0, own.begin);
#pragma unroll 1
  for (int at = own.begin, stage = 0; at < own.end; at += kDepth, stage ^= 1) {
    finish_loads();
    load_both(stage ^ 1, at + kDepth);
    if (own.top + warp_top < own.bottom) {
      __syncwarp();
      add_products(sums, Rows{shared[stage][0]}, warp_top, Rows{shared[stage][1]}, min(own.end - at, kDepth));
    }
  }
  T* out = static_cast<T*>(p.out.data) + own.group * p.out.group_stride;
#pragma unroll
  for (int j = 0; j < kTile / 2; ++j) {
    const int row = own.top + warp_top + threadIdx.x % 32 / 4 + j % 4 / 2 * 8;
    const int column = left + j / 4 * 8 + threadIdx.x % 4 * 2 + j % 2;
    if (row < own.bottom && column < p.columns) {
      out[row * p.out.row_stride + column * p.out.column_stride] = cast<T>(sums[j / 4][j % 4]);
    }
  }
}

__device__ void scale_sums(const ScaleParameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    int64_t row = i;
    const int64_t column = split(row, p.columns);
    const auto read = [&](const ScaleParameters::Term& term, float otherwise) {
      return term.data != nullptr
                 ? load<float>(term.dtype, term.data, row * term.row_stride + column * term.column_stride)
                 : otherwise;
    };
    store(p.dtype, p.out, i, p.sums[i] * read(p.scales[0], 1) * read(p.scales[1], 1) + read(p.bias, 0));
  });
}

}  // namespace

SLIM_KERNEL(scale_product, ScaleParameters, scale_sums)
SLIM_KERNEL_OF(GroupedParameters::kBlock, grouped_float32, GroupedParameters, grouped_product<float>)
SLIM_KERNEL_OF(GroupedParameters::kBlock, grouped_float16, GroupedParameters, grouped_product<Half>)
#if __CUDA_ARCH__ >= 800
SLIM_KERNEL_OF(GroupedParameters::kBlock, grouped_bfloat16, GroupedParameters, grouped_product<BFloat16>)
SLIM_KERNEL(int4_rows_8, Int4Parameters, int4_product<1>)
SLIM_KERNEL(int4_rows_32, Int4Parameters, int4_product<4>)
#endif

}  // namespace slim::cuda
