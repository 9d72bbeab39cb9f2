#include "cuda/kernels/implicit_gemm.cuh"

#if __CUDA_ARCH__ >= 800
// Before sm_89 CUTLASS widens FP8 one element at a time. Moved to the same place in a float16, it is 256 times too
// small, and its one NaN needs the top bit of the exponent.
template <int kCount>
struct cutlass::gemm::warp::detail::FragmentConverter<cutlass::half_t, cutlass::float_e4m3_t, kCount> {
  __device__ Array<half_t, kCount> operator()(const Array<float_e4m3_t, kCount>& narrow) const {
    Array<half_t, kCount> wide;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const uint32_t both =
          __byte_perm(reinterpret_cast<const uint32_t*>(&narrow)[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424);
      const uint32_t size = both >> 1 & 0x3f803f80,
                     moved = (both & 0x80008000) | size | ((size + 0x00800080) & 0x40004000);
      asm("mul.f16x2 %0, %1, %2;" : "=r"(reinterpret_cast<uint32_t*>(&wide)[i]) : "r"(moved), "r"(0x5c005c00));
    }
    return wide;
  }
};
#endif

namespace slim::cuda {

SLIM_GEMMS(gemm_float16, Half, cutlass::half_t)
SLIM_WIDE_GEMMS(gemm_float16_across, Half, cutlass::half_t, cutlass::half_t, true)
#if __CUDA_ARCH__ >= 800
SLIM_WIDE_GEMMS(gemm_float16_int8, Widening, cutlass::half_t, int8_t)
SLIM_WIDE_GEMMS(gemm_float16_float8_e4m3fn, Widening, cutlass::half_t, cutlass::float_e4m3_t)
#endif

}  // namespace slim::cuda
