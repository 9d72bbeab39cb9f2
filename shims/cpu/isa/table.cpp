// The table of kernels for the instruction set that SLIM_ISA names.
#include "cpu/isa/normal.h"
#include "cpu/isa/products.h"
#include "cpu/isa/rows.h"
#include "cpu/isa/softmax.h"
#include "cpu/isa/winograd.h"

#define SLIM_QUOTE(name) #name
#define SLIM_NAME_OF(macro) SLIM_QUOTE(macro)

namespace slim::cpu::SLIM_ISA {
namespace {

template <class Step>
consteval Kernels make_kernels() {
  using T = typename Step::Element;
  using S = Sum<T>;
  Kernels kernels = tile_kernels<Step>(std::make_integer_sequence<int, kTileRows>());
  kernels.finish = finish<T>;
  kernels.widen = widen<T>;
  kernels.dot_columns = dot_columns<T>;
  kernels.add_rows = add_rows<T>;
  if constexpr (Step::kDepth == 1) {
    kernels.dot_panel = dot_panel<T>;
    kernels.add_panel = add_panel<T>;
  }
  kernels.add_row = add_row<T>;
  kernels.sum_rows = sum_rows<T>;
  kernels.largest_rows = largest_rows<S>;
  kernels.softmax_columns = softmax_columns<S>;
  kernels.softmax_row = softmax_row<S>;
  kernels.depthwise = depthwise<T>;
  if constexpr (std::is_same_v<T, S>) {
    kernels.winograd2 = kWinograd<S, 2>;
  }
  if constexpr (std::is_same_v<T, float>) {
    kernels.activate = activate_rows;
    kernels.winograd4 = kWinograd<S, 4>;
  }
  return kernels;
}

template <class Step>
constexpr Kernels kKernelsOf = make_kernels<Step>();

}  // namespace

const void* exp_function() { return reinterpret_cast<const void*>(exp_floats); }

constinit const IsaKernels kKernels{
    .name = SLIM_NAME_OF(SLIM_ISA),
    .float32 = kKernelsOf<WideningStep<float>>,
    .float64 = kKernelsOf<WideningStep<double>>,
    .bfloat16 = kKernelsOf<WideningStep<BFloat16>>,
    .float16 = kKernelsOf<WideningStep<Half>>,
#ifdef __AVX512F__
    .bfloat16_pairs = &kKernelsOf<PairStep>,
#else
    .bfloat16_pairs = nullptr,
#endif
    .dot_int8_columns = dot_columns<int8_t>,
    .widen_int8 = widen<int8_t>,
    .draw_normals = draw_normals,
};

}  // namespace slim::cpu::SLIM_ISA
