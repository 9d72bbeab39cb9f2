// Tiles of matrices in shared memory, and the two products that a warp takes of them.
//
// A warp's results are bands of 16 rows, which are cut into fragments of 8 columns as the tensor cores lay them out:
// lane l has columns 2 * (l % 4) and the next, first of row l / 4 and then of the row 8 below.
#pragma once

#include "cuda/kernels/common.cuh"

namespace slim::cuda {

using Fragment = float[4];

// threadIdx.x, read anew. What follows from it is then worked out where it is used, and holds no register through a
// loop.
__device__ inline unsigned fresh_thread() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// Chunks are permuted within their row, so that one chunk of 8 consecutive rows lies in 8 different groups of banks.
template <class T, int kDepth>
struct Tile {
  static constexpr int kItems = kChunk / sizeof(T);
  static constexpr int kChunks = kDepth / kItems;
  uint4* chunks;

  __device__ uint4* at(int row, int chunk) const { return chunks + row * kChunks + (chunk ^ (row & 7)); }
  __device__ uint32_t address(int row, int chunk) const { return __cvta_generic_to_shared(at(row, chunk)); }

  // The block starts to load kRows lines, with zeros beyond `count` and `depth`. See finish_loads(). row_of() says
  // where a line goes, and must only reorder the bits of its number.
  template <int kRows, int kBlock, class AddressOf, class RowOf>
  __device__ void load(const AddressOf& address_of, const RowOf& row_of, int count, int depth) const {
    const unsigned thread = fresh_thread(), chunk = thread % kChunks, first = thread / kChunks;
    count = chunk * kItems < depth ? count : 0;
#pragma unroll 8
    for (int step = 0; step < kRows; step += kBlock / kChunks) {
      const int line = first + step, row = row_of(first) | row_of(step);
      const T* from = address_of(line) + chunk * kItems;
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, chunk)),
                   "l"(__cvta_generic_to_global(from)), "r"(line < count ? 16 : 0)
                   : "memory");
#else
      *at(row, chunk) = line < count ? *reinterpret_cast<const uint4*>(from) : uint4{};
#endif
    }
  }
};

// After this, the whole block sees the tiles that it began to load, and has done with those that it was reading.
__device__ inline void finish_loads() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Four 8 x 8 matrices: lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool kTransposed>
__device__ void load_matrices(uint32_t (&m)[4], uint32_t address) {
#define SLIM_LOAD(modifier)                                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                               \
               : "r"(address)                                                                 \
               : "memory")
  if constexpr (kTransposed) {
    SLIM_LOAD(".trans");
  } else {
    SLIM_LOAD("");
  }
#undef SLIM_LOAD
}

// c += a (16 x 16) times b (16 x 8). sm_75 does float16 in two halves, and is never given bfloat16.
template <class T>
__device__ void multiply(Fragment& c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define SLIM_MULTIPLY(type)                                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Half>) {
    SLIM_MULTIPLY("f16");
  } else {
    SLIM_MULTIPLY("bf16");
  }
#undef SLIM_MULTIPLY
#else
  static_assert(std::is_same_v<T, Half>);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

// c += a (16 x 8) times b (8 x 8). Each float32 is two TF32 numbers, of whose four products the least is left out. The
// tensor cores round towards zero, so they are not given the running sum. sm_75 has no TF32, and shuffles.
template <>
__device__ inline void multiply<float>(Fragment& c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Fragment sums = {};
#if __CUDA_ARCH__ >= 800
  const auto high = [](uint32_t x) { return x & 0xffffe000; };
  const auto low = [&](uint32_t x) { return bits_as<uint32_t>(bits_as<float>(x) - bits_as<float>(high(x))) + 0x1000; };
  const auto add = [&](const auto& of_a, const auto& of_b) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(of_a(a[0])), "r"(of_a(a[1])), "r"(of_a(a[2])), "r"(of_a(a[3])), "r"(of_b(b0)), "r"(of_b(b1)));
  };
  add(low, high);
  add(high, low);
  add(high, high);
#else
  const auto from = [](uint32_t x, int lane) { return __shfl_sync(kWholeWarp, bits_as<float>(x), lane); };
#pragma unroll 1
  for (int k = 0; k < 4; ++k) {
    const int row = threadIdx.x % 32 / 4 * 4 + k, column = threadIdx.x % 4 * 8 + k;
    const float left[4] = {from(a[0], row), from(a[1], row), from(a[2], row), from(a[3], row)};
    const float right[4] = {from(b0, column), from(b0, column + 4), from(b1, column), from(b1, column + 4)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] += left[i / 2] * right[i % 2] + left[2 + i / 2] * right[2 + i % 2];
    }
  }
#endif
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    c[i] += sums[i];
  }
}

template <class T>
__device__ uint32_t pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t both;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  }
  return both;
#else
  return cast<T>(low).bits | uint32_t{cast<T>(high).bits} << 16;
#endif
}

// A warp's kBands bands of queries, in steps of 32 bytes. The first kHeld pieces, counted through the bands of each
// step, stay in registers, and the rest in the tile.
template <class T, int kDepth, int kBands, int kHeld>
struct Queries {
  static constexpr int kSteps = Tile<T, kDepth>::kChunks / 2, kHeldSteps = (kHeld + kBands - 1) / kBands;
  Tile<T, kDepth> tile;
  uint32_t held[kHeld > 0 ? kHeld : 1][4];

  __device__ void read(uint32_t (&to)[4], int step, int band) const {
    const unsigned thread = fresh_thread();
    load_matrices<false>(to,
                         tile.address(16 * (thread / 32 * kBands + band) + thread % 16, 2 * step + thread % 32 / 16));
  }
  __device__ void hold() {
#pragma unroll
    for (int piece = 0; piece < kHeld; ++piece) {
      read(held[piece], piece / kBands, piece % kBands);
    }
  }

  // scores += these times the keys, each of which is read once for all the bands.
  template <int kCount>
  __device__ void add_products(Fragment (&scores)[kBands][kCount], Tile<T, kDepth> keys, int depth) const {
    const int lane = fresh_thread() % 32;
    const auto add_step = [&](int step, int held_bands) {
      uint32_t q[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        if (band < held_bands) {
          memcpy(q[band], held[step * kBands + band], sizeof(q[band]));
        } else {
          read(q[band], step, band);
        }
      }
#pragma unroll
      for (int j = 0; j < kCount; j += 2) {
        uint32_t k[4];
        load_matrices<false>(k, keys.address(8 * j + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          multiply<T>(scores[band][j], q[band], k[0], k[1]);
          multiply<T>(scores[band][j + 1], q[band], k[2], k[3]);
        }
      }
    };
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      if (step / 2 * 64 < depth * static_cast<int>(sizeof(T))) {
        add_step(step, kHeld - step * kBands);
      }
    }
#pragma unroll 2
    for (int step = kHeldSteps; step < kSteps && step * 32 < depth * static_cast<int>(sizeof(T)); ++step) {
      add_step(step, 0);
    }
  }
};

// A warp's weights as the tensor cores' left factor. For float32 a lane's two columns stand in for its keys t and t
// + 4.
template <class T, int kBands, int kCount>
struct Weights {
  static constexpr int kSteps = std::is_same_v<T, float> ? kCount : kCount / 2;
  uint32_t left[kBands][kSteps][4];

  __device__ explicit Weights(const Fragment (&weights)[kBands][kCount]) {
#pragma unroll
    for (int i = 0; i < kBands * kSteps * 4; ++i) {
      const int band = i / 4 / kSteps, step = i / 4 % kSteps, part = i % 4;
      if constexpr (std::is_same_v<T, float>) {
        left[band][step][part] = bits_as<uint32_t>(weights[band][step][part % 2 * 2 + part / 2]);
      } else {
        const float* pair = weights[band][2 * step + part / 2] + part % 2 * 2;
        left[band][step][part] = pack<T>(pair[0], pair[1]);
        asm volatile("" : "+r"(left[band][step][part]));  // now, which frees half of the registers
      }
    }
  }
};

// out += weights times the values. Columns beyond `depth` are skipped 32 at a time.
template <class T, int kDepth, int kBands, int kCount>
__device__ void add_values(Fragment (&out)[kBands][kDepth / 8], const Weights<T, kBands, kCount>& weights,
                           Tile<T, kDepth> values, int depth) {
  const int lane = fresh_thread() % 32;
#pragma unroll
  for (int n = 0; n < kDepth / 8; n += 2) {
    if (n / 4 * 32 < depth) {
#pragma unroll
      for (int step = 0; step < weights.kSteps; ++step) {
        uint32_t v[4];
        if constexpr (std::is_same_v<T, float>) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint4* chunk = values.at(8 * step + lane % 4 * 2 + i % 2, 2 * (n + i / 2) + lane / 16);
            v[i] = reinterpret_cast<const uint32_t*>(chunk)[lane / 4 % 4];
          }
        } else {
          load_matrices<true>(v, values.address(16 * step + lane % 16, n + lane / 16));
        }
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          multiply<T>(out[band][n], weights.left[band][step], v[0], v[1]);
          multiply<T>(out[band][n + 1], weights.left[band][step], v[2], v[3]);
        }
      }
    }
  }
}

}  // namespace slim::cuda
