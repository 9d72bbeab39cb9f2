// A product whose left factor is gathered through a window. The main loop is CUTLASS's: its pipeline of asynchronous
// copies, its layouts of shared memory and its warps' products. The addresses and the result's way out are ours.
#pragma once

// clang-format off: CUTLASS's headers depend on their order.
#include <cutlass/gemm/threadblock/default_mma_core_sm80.h>
#include <cutlass/gemm/threadblock/default_mma.h>
#include <cutlass/conv/threadblock/implicit_gemm_multistage.h>
// clang-format on

#include "cuda/kernels/gemm_loaders.cuh"
#include "cuda/kernels/tiles.cuh"

namespace slim::cuda {

// With ragged rows, each group starts a tile of its own, and the rows after the last are a group with nothing to sum.
// A warp looks at 32 groups at a time. The grid has a slot to spare, so some block checks every offset.
template <int kRows>
__device__ GemmTile find_ragged_rows(const GemmParameters& p, int slot, int left) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int first = 0; first <= p.groups; first += 32) {
    const int group = first + lane;
    const auto end_of = [&](int g) { return g < 0 ? 0 : g < p.groups ? p.ends[g] : p.rows; };
    const int begin = end_of(group - 1), end = end_of(group);
    if (__any_sync(kWholeWarp, end < begin || end > p.rows)) {
      SLIM_FAIL("offsets must rise from 0 to at most the ragged size");
      break;
    }
    const int tiles = (end - begin + kRows - 1) / kRows;
    int so_far = tiles;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, so_far, distance);
      so_far += lane >= distance ? before : 0;
    }
    if (const int owner = __ffs(__ballot_sync(kWholeWarp, slot < so_far)) - 1; owner >= 0) {
      const bool rest = first + owner == p.groups;
      return {rest ? 0 : first + owner,
              __shfl_sync(kWholeWarp, begin + (slot - so_far + tiles) * kRows, owner),
              __shfl_sync(kWholeWarp, end, owner),
              left,
              0,
              rest ? -1 : p.depth};
    }
    slot -= __shfl_sync(kWholeWarp, so_far, 31);
  }
  return {};
}

template <int kRows, int kColumns>
__device__ GemmTile find_tile(const GemmParameters& p) {
  uint32_t slot = blockIdx.x;
  const int left = split(slot, p.column_tiles) * kColumns;
  if (p.ragged_rows) {
    return find_ragged_rows<kRows>(p, slot, left);
  }
  const int top = split(slot, p.row_tiles) * kRows, group = slot;
  if (p.ends == nullptr) {
    const int begin = blockIdx.y * p.split_depth;
    return {group, top, p.rows, left, begin, begin + min(p.split_depth, p.depth - begin)};
  }
  const int begin = group == 0 ? 0 : p.ends[group - 1], end = p.ends[group];
  if (begin < 0 || end < begin || end > p.depth) {
    SLIM_FAIL("offsets must rise from 0 to at most the ragged size");
    return {};
  }
  return {group, top, p.rows, left, begin, end};
}

template <class Sum>
struct alignas(16) Four {
  Sum values[4];
};

// Scales a tile's sums and writes them, four columns to a thread, in whichever order makes neighbouring threads write
// neighbouring addresses. It lies in shared memory.
template <class Sum, int kRows, int kColumns>
struct Writer {
  Four<Sum> column_scales[kColumns / 4], bias[kColumns / 4];
  int64_t offsets[kRows];
  Sum row_scales[kRows];

  // The block must meet at a barrier before it writes.
  __device__ void prepare(const GemmParameters& p, const GemmTile& tile, bool as_part) {
    const auto read = [&](const GemmParameters::Operand& from, int at, int count, Sum otherwise) {
      const bool applies = from.data != nullptr && at < count && !as_part && tile.end >= 0;
      return applies ? load<Sum>(from.dtype, from.data, tile.group * from.group_stride + at * from.outer_stride)
                     : otherwise;
    };
    if (const int i = threadIdx.x; i < kColumns) {
      column_scales[i / 4].values[i % 4] = read(p.b_scales, tile.left + i, p.columns, 1);
      bias[i / 4].values[i % 4] = read(p.bias, tile.left + i, p.columns, 0);
    }
    if (const int i = threadIdx.x; i < kRows) {
      uint32_t rest = tile.top + i;
      row_scales[i] = read(p.a_scales, rest, tile.bottom, 1);
      const int64_t in_parts = ((int64_t{blockIdx.y} * p.groups + tile.group) * p.rows + rest) * p.columns;
      int64_t offset = tile.group * p.out.group_stride;
#pragma unroll
      for (int d = 2; d >= 0; --d) {
        offset += split(rest, p.axes[d].positions) * p.axes[d].out_stride;
      }
      offsets[i] = as_part ? in_parts : offset + rest * p.out.outer_stride;
    }
  }

  // kBand rows from `first`. sums_at(row, column) gives four sums.
  template <int kBand, class SumsAt>
  __device__ void write(const GemmParameters& p, const GemmTile& tile, bool as_part, int first,
                        const SumsAt& sums_at) const {
    void* const out = as_part ? p.parts : p.out.data;
    const DType dtype = as_part ? DType::Float32 : p.out.dtype;
    const int64_t stride = as_part ? 1 : p.out.inner_stride;
    const bool in_fours = as_part ? p.columns % 4 == 0 : p.out_in_fours;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kBand * kColumns / 4; i += GemmTiling::kBlock) {
      const int row = first + (stride == 1 ? i / (kColumns / 4) : i % kBand);
      const int four = stride == 1 ? i % (kColumns / 4) : i / kBand, column = tile.left + 4 * four;
      if (tile.top + row >= tile.bottom || column >= p.columns) {
        continue;
      }
      Four<Sum> sums = sums_at(row, 4 * four);
      const Four<Sum> scales = column_scales[four], added = bias[four];
      Sum* const v = sums.values;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        v[j] = v[j] * row_scales[row] * scales.values[j] + added.values[j];
      }
      const int64_t at = offsets[row] + column * stride;
      with_held_type<Sum>(dtype, [&]<class Held>() {
        Held* const to = static_cast<Held*>(out) + at;
        if (!in_fours) {
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            if (column + j < p.columns) {
              to[j * stride] = cast<Held>(v[j]);
            }
          }
        } else if constexpr (sizeof(Held) == 2) {
          *reinterpret_cast<uint2*>(to) = {pack<Held>(v[0], v[1]), pack<Held>(v[2], v[3])};
        } else {
          *reinterpret_cast<Four<Sum>*>(to) = sums;
        }
      });
    }
  }
};

// Split in two, an infinite factor gives NaN where float32 would give infinity. So a NaN is summed again, plainly.
__device__ inline float plain_sum(const GemmParameters& p, const GemmTile& tile, int row, int column) {
  const Windows<float, 1, 0> a(p, tile, row);
  const Columns<float, 1, 0> b(p, tile, column);
  float sum = 0;
#pragma unroll 1
  for (int term = tile.begin; b.count > 0 && term < tile.end && sum == sum; ++term) {
    const Tap tap(p, term, true);
    sum += a.has(p, 0, tap) ? *a.address(p, 0, tap) * *b.address(p, 0, tap) : 0;
  }
  return sum;
}

// CUTLASS's types for one kernel. `b` is dense along the sum, or with kAcross along its columns.
template <Arithmetic kArithmetic, TileKind kKind, class A, class B, bool kAcross>
struct MainLoop {
  template <int... kSizes>
  using Shape = cutlass::gemm::GemmShape<kSizes...>;
  using Cache = cutlass::arch::CacheOperation;
  using Sum = std::conditional_t<kArithmetic == Arithmetic::Plain64, double, float>;
  static constexpr GemmTiling kTiling = GemmTiling::of(kArithmetic, kKind);
  static constexpr int kRows = kTiling.rows, kColumns = kTiling.columns, kDepth = kTiling.depth;
  static constexpr bool kPlain = kArithmetic == Arithmetic::Plain32 || kArithmetic == Arithmetic::Plain64;
#if __CUDA_ARCH__ >= 800
  static constexpr int kStep = sizeof(A) == 2 ? 16 : 8;
#else
  static constexpr int kStep = 8;
#endif
  using Operator = std::conditional_t<
      kArithmetic == Arithmetic::ThreeTf32, cutlass::arch::OpMultiplyAddFastF32,
      std::conditional_t<kArithmetic == Arithmetic::Widening, cutlass::arch::OpMultiplyAddMixedInputUpcast,
                         cutlass::arch::OpMultiplyAdd>>;
  using Core = cutlass::gemm::threadblock::DefaultMmaCore<
      Shape<kRows, kColumns, kDepth>, Shape<kRows / 2, kColumns / 2, kDepth>,
      std::conditional_t<kPlain, Shape<1, 1, 1>, Shape<16, 8, kStep>>, A, cutlass::layout::RowMajor, B,
      std::conditional_t<kAcross, cutlass::layout::RowMajor, cutlass::layout::ColumnMajor>, Sum,
      cutlass::layout::RowMajor, std::conditional_t<kPlain, cutlass::arch::OpClassSimt, cutlass::arch::OpClassTensorOp>,
      kTiling.stages, Operator>;

  template <class T>
  static constexpr int kItems = kKind != TileKind::Narrow ? kChunk / sizeof(T)
                                : sizeof(T) == 2          ? 2
                                                          : 1;
  template <template <class, int, int> class Rows>
  using LoaderOf = Loader<Rows, A, typename Core::IteratorThreadMapA, kItems<A>, kDepth, !kAcross>;
  using LoaderA =
      std::conditional_t<kAcross || kArithmetic == Arithmetic::Widening, LoaderOf<PlainRows>, LoaderOf<Windows>>;
  using LoaderB = Loader<Columns, B, typename Core::IteratorThreadMapB, kItems<B>, kDepth, !kAcross, !kAcross>;
  // Windows overlap, so the input goes through the first-level cache.
  using Loop = cutlass::conv::threadblock::ImplicitGemmMultistage<
      typename Core::Shape, LoaderA, typename Core::SmemIteratorA, Cache::Always, LoaderB, typename Core::SmemIteratorB,
      kKind == TileKind::Narrow ? Cache::Always : Cache::Global, typename Core::MmaPolicy, kTiling.stages>;
};

// The sums leave through shared memory, half of the rows at a time.
template <Arithmetic kArithmetic, TileKind kKind, class A, class B = A, bool kAcross = false>
__device__ void implicit_gemm(const GemmParameters& p) {
  using Types = MainLoop<kArithmetic, kKind, A, B, kAcross>;
  using Loop = typename Types::Loop;
  using Sum = typename Types::Sum;
  constexpr int kRows = Types::kRows, kColumns = Types::kColumns, kBand = kRows / 2, kPitch = kColumns + 4;
  struct Results {
    Four<Sum> sums[kBand][kPitch / 4];
    Writer<Sum, kRows, kColumns> writer;
  };
  static_assert(std::max(sizeof(typename Loop::SharedStorage), sizeof(Results)) <= Types::kTiling.shared_bytes);
  extern __shared__ uint4 shared[];
  GemmTile tile = find_tile<kRows, kColumns>(p);
  if (tile.top >= tile.bottom) {
    return;
  }
  typename Loop::FragmentC sums;
  sums.clear();
  Loop(*reinterpret_cast<typename Loop::SharedStorage*>(shared), threadIdx.x,
       __shfl_sync(kWholeWarp, threadIdx.x / 32, 0),
       threadIdx.x % 32)((tile.end - tile.begin + Types::kDepth - 1) / Types::kDepth, sums, {p, tile}, {p, tile}, sums);

  tile = find_tile<kRows, kColumns>(p);  // the loop has no registers to spare
  const int warp = fresh_thread() / 32, lane = fresh_thread() % 32;
  Results& results = *reinterpret_cast<Results*>(shared);
  results.writer.prepare(p, tile, p.splits > 1);
#pragma unroll 1
  for (int band = 0; band < 2; ++band) {
    if (warp % 2 == band) {
      Sum* const corner = results.sums[0][warp / 2 * kColumns / 8].values;
      typename Loop::Operator::IteratorC({corner, kPitch}, lane).store(sums);
    }
    __syncthreads();
    results.writer.template write<kBand>(p, tile, p.splits > 1, band * kBand, [&](int row, int column) {
      Four<Sum>& found = results.sums[row % kBand][column / 4];
      if constexpr (kArithmetic == Arithmetic::ThreeTf32) {
        const Four<Sum> all = found;
        const float total = all.values[0] + all.values[1] + all.values[2] + all.values[3];
#pragma unroll 1
        for (int j = 0; total != total && j < 4; ++j) {
          found.values[j] = found.values[j] == found.values[j] ? found.values[j] : plain_sum(p, tile, row, column + j);
        }
      }
      return found;
    });
    __syncthreads();
  }
}

}  // namespace slim::cuda

#define SLIM_GEMM(name, arithmetic, kind, ...)             \
  SLIM_KERNEL_OF(GemmTiling::kBlock, name, GemmParameters, \
                 implicit_gemm<Arithmetic::arithmetic, TileKind::kind, __VA_ARGS__>)
#if __CUDA_ARCH__ >= 800
#define SLIM_LARGE_GEMM(name, arithmetic, ...) SLIM_GEMM(name##_large, arithmetic, Large, __VA_ARGS__)
#else  // copies pass through registers, of which a large tile leaves too few
#define SLIM_LARGE_GEMM(...)
#endif
#define SLIM_WIDE_GEMMS(name, arithmetic, ...)   \
  SLIM_LARGE_GEMM(name, arithmetic, __VA_ARGS__) \
  SLIM_GEMM(name##_small, arithmetic, Small, __VA_ARGS__) SLIM_GEMM(name##_flat, arithmetic, Flat, __VA_ARGS__)
#define SLIM_GEMMS(name, arithmetic, T) \
  SLIM_WIDE_GEMMS(name, arithmetic, T) SLIM_GEMM(name##_narrow, arithmetic, Narrow, T)
