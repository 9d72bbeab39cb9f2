// The elementwise engine. Each thread computes one element.
#include "core/ops/wide_functors.h"
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/elementwise.h"

namespace slim::cuda {
namespace {

using Parameters = ElementwiseParameters;

template <class T>
__device__ T read(const Parameters::Operand& operand, int64_t at) {
  return operand.data != nullptr ? load<T>(operand.dtype, operand.data, at)
                                 : *reinterpret_cast<const T*>(operand.value);
}

template <class Functor, class T>
__device__ void compute(const Parameters& p, int64_t i, const T (&values)[Parameters::kOperands]) {
  if constexpr (ops::Takes<Functor, T>) {
    store(p.out_type, p.out, i, ops::apply_functor<Functor>([&](int at) { return values[at]; }));
  }
}

template <class Functor, class T>
__device__ void compute_wide(const Parameters& p, int64_t i, const T (&values)[Parameters::kOperands]) {
  using Wide = std::conditional_t<std::is_same_v<T, Complex<double>>, ops::Wide, T>;
  if constexpr (ops::Takes<Functor, Wide>) {
    static_cast<Wide*>(p.out)[i] = ops::apply_functor<Functor>([&](int at) { return bits_as<Wide>(values[at]); });
  }
}

template <class T, bool kWide = false>
__device__ void elementwise(const Parameters& p) {
  for_each_index(p.count, [&](int64_t i) {
    int64_t rest = i, offsets[Parameters::kOperands] = {};
#pragma unroll 1
    for (int d = 0; d < p.loop_count; ++d) {
      const int64_t step = split(rest, p.loops[d].size);
#pragma unroll
      for (int at = 0; at < Parameters::kOperands; ++at) {
        offsets[at] += step * p.loops[d].strides[at];
      }
    }
    const T values[] = {read<T>(p.operands[0], offsets[0]), read<T>(p.operands[1], offsets[1]),
                        read<T>(p.operands[2], offsets[2])};
#define SLIM_X(name)                         \
  if (p.function == ops::Function::name) {   \
    if constexpr (kWide) {                   \
      compute_wide<ops::name>(p, i, values); \
    } else {                                 \
      compute<ops::name>(p, i, values);      \
    }                                        \
  }
    if constexpr (kWide) {
      SLIM_WIDE_FUNCTIONS(SLIM_X)
    } else {
      SLIM_COMMON_FUNCTIONS(SLIM_X)
    }
#undef SLIM_X
  });
}

}  // namespace

SLIM_KERNEL(elementwise_int64, Parameters, elementwise<int64_t>)
SLIM_KERNEL(elementwise_float32, Parameters, elementwise<float>)
SLIM_KERNEL(elementwise_float64, Parameters, elementwise<double>)
SLIM_KERNEL(elementwise_complex64, Parameters, elementwise<Complex<float>>)
SLIM_KERNEL(elementwise_complex128, Parameters, elementwise<Complex<double>>)
SLIM_KERNEL(elementwise_wide_int64, Parameters, elementwise<int64_t, true>)
SLIM_KERNEL(elementwise_wide_float64, Parameters, elementwise<double, true>)
SLIM_KERNEL(elementwise_wide_complex128, Parameters, elementwise<Complex<double>, true>)

}  // namespace slim::cuda
