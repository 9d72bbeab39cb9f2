#include "cuda/kernels/implicit_gemm.cuh"

namespace slim::cuda {

#if __CUDA_ARCH__ >= 800
SLIM_GEMMS(gemm_bfloat16, Half, cutlass::bfloat16_t)
SLIM_WIDE_GEMMS(gemm_bfloat16_across, Half, cutlass::bfloat16_t, cutlass::bfloat16_t, true)
SLIM_WIDE_GEMMS(gemm_bfloat16_int8, Widening, cutlass::bfloat16_t, int8_t)
#endif

}  // namespace slim::cuda
