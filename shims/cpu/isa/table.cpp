// The table of kernels for the instruction set that SLIM_ISA names.
#include "cpu/isa/depthwise.h"
#include "cpu/isa/normal.h"
#include "cpu/isa/one_row.h"
#include "cpu/isa/paged.h"
#include "cpu/isa/requantize.h"
#include "cpu/isa/rows.h"
#include "cpu/isa/softmax.h"

#define SLIM_QUOTE(name) #name
#define SLIM_NAME_OF(macro) SLIM_QUOTE(macro)

namespace slim::cpu::SLIM_ISA {
namespace {

template <class T, class S = Sum<T>>
constexpr Kernels kKernelsOf{.sum_dtype = kDTypeOf<S>,
                             .item_size = kSize<T>,
                             .sum_size = kSize<S>,
                             .lanes = kLanes<T>,
                             .finish = finish<T>,
                             .widen = widen<T>,
                             .add_row = add_row<T>,
                             .sum_rows = sum_rows<T>,
                             .largest_rows = largest_rows<S>,
                             .softmax_columns = softmax_columns<S>,
                             .softmax_row = softmax_row<S>,
                             .attend_pages = attend_pages<std::conditional_t<kSize<T> == 8, float, T>>,
                             .depthwise = depthwise<T>};

}  // namespace

const void* exp_function() { return reinterpret_cast<const void*>(exp_floats); }

constinit const IsaKernels kKernels{
    .name = SLIM_NAME_OF(SLIM_ISA),
    .float32 = kKernelsOf<float>,
    .float64 = kKernelsOf<double>,
    .bfloat16 = kKernelsOf<BFloat16>,
    .float16 = kKernelsOf<Half>,
    .widen_int8 = widen<int8_t>,
    .requantize = requantize,
    .depthwise_line = depthwise_line,
    .draw_normals = draw_normals,
};

}  // namespace slim::cpu::SLIM_ISA
