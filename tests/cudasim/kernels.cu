// Ordinary CUDA C++, for checking the interpreter on what nvcc emits.
#include <cassert>
#include <cstdint>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

constexpr int kThreads = 128, kItems = 4;

extern "C" __global__ void sort_pairs(float* keys, int* indices) {
  using Sort = cub::BlockRadixSort<float, kThreads, kItems, int>;
  __shared__ Sort::TempStorage storage;
  float key[kItems];
  int index[kItems];
  for (int i = 0; i < kItems; ++i) {
    index[i] = threadIdx.x * kItems + i;
    key[i] = keys[index[i]];
  }
  Sort(storage).SortDescendingBlockedToStriped(key, index);
  for (int i = 0; i < kItems; ++i) {
    keys[i * kThreads + threadIdx.x] = key[i];
    indices[i * kThreads + threadIdx.x] = index[i];
  }
}

extern "C" __global__ void scan_and_sum(int64_t* values, double* total, int count) {
  using Scan = cub::BlockScan<int64_t, kThreads>;
  using Reduce = cub::BlockReduce<double, kThreads>;
  __shared__ Scan::TempStorage scan;
  __shared__ Reduce::TempStorage reduce;
  int64_t& value = values[blockIdx.x * kThreads + threadIdx.x];
  const double sum = Reduce(reduce).Sum(static_cast<double>(value), count);
  Scan(scan).InclusiveSum(value, value);
  if (threadIdx.x == 0) {
    atomicAdd(total, sum);
  }
}

// The math library brings tables, local arrays, carry chains and real calls.
template <typename T>
__device__ void apply_functions(T* row) {
  const T x = row[0];
  const T results[] = {sin(x), tan(x), exp(-x), log(x), pow(x, T(0.3)), erf(x), atan(x), fmod(x, T(0.75)), lgamma(x)};
  for (const T result : results) {
    *row++ = result;
  }
}
extern "C" __global__ void math_float32(float* rows) { apply_functions(rows + 9 * threadIdx.x); }
extern "C" __global__ void math_float64(double* rows) { apply_functions(rows + 9 * threadIdx.x); }

struct Table {
  int8_t count;
  int64_t entries[5];
};
__constant__ int16_t kPrimes[] = {2, 3, 5, 7, -11};

__device__ __noinline__ Table scaled(Table table, const int* factor) {
  for (int i = 0; i < table.count; ++i) {
    table.entries[i] *= *factor;
  }
  return table;
}

extern "C" __global__ void look_up(int8_t bias, Table table, int64_t* values) {
  extern __shared__ int factors[];
  const int64_t index = values[threadIdx.x];
  assert(index < table.count);
  factors[threadIdx.x] = kPrimes[index];
  values[threadIdx.x] =
      bias + (index % 2 == 0 ? table.entries[index] : scaled(table, factors + threadIdx.x).entries[index]);
}

// c[16][8] += a[16][32 bytes] * b, where b is [8][32 bytes], or [16][8] halves for `kTransposed`.
#define PRODUCT(name, instruction, kTransposed)                                                                     \
  extern "C" __global__ void name(const uint4* a, const uint4* b, uint2* c) {                                       \
    __shared__ uint4 left[32], right[16];                                                                           \
    const int lane = threadIdx.x;                                                                                   \
    left[lane] = a[lane];                                                                                           \
    right[lane % 16] = b[lane % 16];                                                                                \
    __syncwarp();                                                                                                   \
    uint4 x;                                                                                                        \
    uint2 y, &top = c[lane], &bottom = c[32 + lane];                                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0, %1, %2, %3}, [%4];"                                        \
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)                                                       \
                 : "l"(left + lane % 16 * 2 + lane / 16)                                                            \
                 : "memory");                                                                                       \
    if (kTransposed) {                                                                                              \
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"                                        \
                   : "=r"(y.x), "=r"(y.y)                                                                           \
                   : "l"(right + lane % 16)                                                                         \
                   : "memory");                                                                                     \
    } else {                                                                                                        \
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.b16 {%0, %1}, [%2];"                                              \
                   : "=r"(y.x), "=r"(y.y)                                                                           \
                   : "l"(right + lane % 8 * 2 + lane / 8 % 2)                                                       \
                   : "memory");                                                                                     \
    }                                                                                                               \
    asm volatile("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+r"(top.x), "+r"(top.y), "+r"(bottom.x), "+r"(bottom.y)                                         \
                 : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y));                                     \
  }
PRODUCT(product_f16, "m16n8k16.row.col.f32.f16.f16.f32", true)
PRODUCT(product_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", false)
PRODUCT(product_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32", false)
PRODUCT(product_s8, "m16n8k32.row.col.s32.s8.s8.s32", false)
