// Strided, transposing and converting copies.
#include "cuda/kernels/copy.h"

namespace slim::cuda {
namespace {

__device__ Offsets locate(const NarrowLoops& all, uint32_t position) {
  uint32_t dst = 0;
  uint32_t src = 0;
#pragma unroll
  for (int d = 0; d < NarrowLoops::kMost; ++d) {
    if (d == all.rank) {
      break;
    }
    const NarrowLoops::Loop& loop = all.loops[d];
    const uint32_t outer = (__umulhi(position, loop.multiplier) + position) >> loop.shift;
    dst += (position - outer * loop.size) * loop.dst_stride;
    src += (position - outer * loop.size) * loop.src_stride;
    position = outer;
  }
  return {dst, src};
}

__device__ Offsets locate(const WideLoops& all, uint64_t position) {
  Offsets offsets{0, 0};
#pragma unroll 1
  for (int d = 0; d < all.rank; ++d) {
    const WideLoops::Loop& loop = all.loops[d];
    const uint64_t outer = position / loop.size;
    offsets.dst += (position - outer * loop.size) * loop.dst_stride;
    offsets.src += (position - outer * loop.size) * loop.src_stride;
    position = outer;
  }
  return offsets;
}

// Neighbouring threads take neighbouring units of the destination. Each has kCopyItems loads in flight.
template <class Unit>
__device__ void move(const CopyParameters<NarrowLoops>& p) {
  const uint32_t first = blockIdx.x * (kCopyThreads * kCopyItems) + threadIdx.x;
  Unit values[kCopyItems];
  uint32_t targets[kCopyItems];
#pragma unroll
  for (int i = 0; i < kCopyItems; ++i) {
    if (first + i * kCopyThreads < p.loops.count) {
      const Offsets at = locate(p.loops, first + i * kCopyThreads);
      values[i] = static_cast<const Unit*>(p.src)[at.src];
      targets[i] = at.dst;
    }
  }
#pragma unroll
  for (int i = 0; i < kCopyItems; ++i) {
    if (first + i * kCopyThreads < p.loops.count) {
      static_cast<Unit*>(p.dst)[targets[i]] = values[i];
    }
  }
}

template <class Loops, class Visit>
__device__ void for_each_position(const Loops& loops, const Visit& visit) {
  using Index = typename Loops::Index;
#pragma unroll 1
  for (Index i = Index{blockIdx.x} * kCopyThreads + threadIdx.x; i < loops.count;
       i += Index{gridDim.x} * kCopyThreads) {
    visit(locate(loops, i));
  }
}

template <class Unit>
__device__ void move(const CopyParameters<WideLoops>& p) {
  for_each_position(p.loops,
                    [&](Offsets at) { static_cast<Unit*>(p.dst)[at.dst] = static_cast<const Unit*>(p.src)[at.src]; });
}

// A block passes one tile through shared memory, so that reads and writes are both coalesced. The extra column puts
// the elements of a tile's column in different banks.
template <class Unit>
__device__ void transpose(const TransposeParameters& p) {
  __shared__ Unit tile[kTile][kTile + 1];
  const uint32_t left = blockIdx.x % p.tiles_across * kTile;
  const uint32_t top = blockIdx.x / p.tiles_across % p.tiles_down * kTile;
  const Offsets plane = locate(p.planes, blockIdx.x / p.tiles_across / p.tiles_down);
  const Unit* src = static_cast<const Unit*>(p.src) + plane.src;
  Unit* dst = static_cast<Unit*>(p.dst) + plane.dst;
#pragma unroll
  for (int step = 0; step < kTile; step += kTileRows) {
    const uint32_t column = threadIdx.y + step;
    if (left + column < p.columns && top + threadIdx.x < p.rows) {
      tile[column][threadIdx.x] = src[(left + column) * p.src_column_stride + top + threadIdx.x];
    }
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kTileRows) {
    const uint32_t row = threadIdx.y + step;
    if (top + row < p.rows && left + threadIdx.x < p.columns) {
      dst[(top + row) * p.dst_row_stride + left + threadIdx.x] = tile[threadIdx.x][row];
    }
  }
}

// The type that holds every value of T exactly, and converts onwards as T would.
template <class T>
using Wide =
    std::conditional_t<std::is_integral_v<T>, std::conditional_t<std::is_same_v<T, uint64_t>, uint64_t, int64_t>,
                       std::conditional_t<kIsReducedFloat<T> || std::is_same_v<T, float>, float, Complex<double>>>;

template <class From>
__device__ __noinline__ void store_as(DType type, void* dst, uint64_t offset, From value) {
  switch (type) {
#define SLIM_X(enumerator, name, code, To)              \
  case DType::enumerator:                               \
    static_cast<To*>(dst)[offset] = convert<To>(value); \
    break;
    SLIM_VALUE_DTYPES(SLIM_X)
#undef SLIM_X
    default:
      break;
  }
}

// One kernel serves every pair of dtypes: all threads take the same branches, and memory is the limit.
template <class Loops>
__device__ void convert_any(const CopyParameters<Loops>& p) {
  for_each_position(p.loops, [&](Offsets at) {
    switch (p.src_type) {
#define SLIM_X(enumerator, name, code, From)                                                           \
  case DType::enumerator:                                                                              \
    store_as(p.dst_type, p.dst, at.dst, convert<Wide<From>>(static_cast<const From*>(p.src)[at.src])); \
    break;
      SLIM_VALUE_DTYPES(SLIM_X)
#undef SLIM_X
      default:
        break;
    }
  });
}

template <class T>
struct alignas(16) Items {
  T values[kCastItems];
};

// The common conversions of dense, aligned tensors, with 16-byte accesses.
template <class To, class From>
__device__ void cast(const CastParameters& p) {
  const uint64_t group = uint64_t{blockIdx.x} * kCopyThreads + threadIdx.x;
  if ((group + 1) * kCastItems <= p.count) {
    const Items<From> from = static_cast<const Items<From>*>(p.src)[group];
    Items<To> to;
#pragma unroll
    for (int i = 0; i < kCastItems; ++i) {
      to.values[i] = convert<To>(from.values[i]);
    }
    static_cast<Items<To>*>(p.dst)[group] = to;
    return;
  }
#pragma unroll 1
  for (uint64_t i = group * kCastItems; i < p.count; ++i) {
    static_cast<To*>(p.dst)[i] = convert<To>(static_cast<const From*>(p.src)[i]);
  }
}

}  // namespace

#define SLIM_KERNEL(name, Parameters, ...)                                                                \
  extern "C" __global__ void __launch_bounds__(kCopyThreads) name(const __grid_constant__ Parameters p) { \
    __VA_ARGS__(p);                                                                                       \
  }

#define SLIM_UNIT_KERNELS(bytes, Unit)                                        \
  SLIM_KERNEL(move_##bytes##_narrow, CopyParameters<NarrowLoops>, move<Unit>) \
  SLIM_KERNEL(move_##bytes##_wide, CopyParameters<WideLoops>, move<Unit>)     \
  SLIM_KERNEL(transpose_##bytes, TransposeParameters, transpose<Unit>)

SLIM_UNIT_KERNELS(1, uint8_t)
SLIM_UNIT_KERNELS(2, uint16_t)
SLIM_UNIT_KERNELS(4, uint32_t)
SLIM_UNIT_KERNELS(8, uint64_t)
SLIM_UNIT_KERNELS(16, uint4)
SLIM_KERNEL(convert_narrow, CopyParameters<NarrowLoops>, convert_any)
SLIM_KERNEL(convert_wide, CopyParameters<WideLoops>, convert_any)
SLIM_KERNEL(cast_float32_float16, CastParameters, cast<Half, float>)
SLIM_KERNEL(cast_float16_float32, CastParameters, cast<float, Half>)
SLIM_KERNEL(cast_float32_bfloat16, CastParameters, cast<BFloat16, float>)
SLIM_KERNEL(cast_bfloat16_float32, CastParameters, cast<float, BFloat16>)

}  // namespace slim::cuda
