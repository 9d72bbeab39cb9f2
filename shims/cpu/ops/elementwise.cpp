#include "cpu/ops/elementwise.h"

#include "core/ops/wide_functors.h"
#include "cpu/ops/operands.h"
#include "cpu/walk.h"

namespace slim::cpu {
namespace {

// A run of elements of one operand.
struct Run {
  const void* first;
  int64_t step;
};

// One functor for one type. Only this loop is compiled for each pair.
struct Kernel {
  void (*loop)(void* out, const Run* operands, int64_t count) = nullptr;
  DType computed{}, result{};
};

template <class T>
constexpr DType kHeldAs = kDTypeOf<std::conditional_t<std::is_same_v<T, ops::Wide>, Complex<double>, T>>;

template <class Functor, class T>
Kernel kernel_of() {
  if constexpr (ops::Takes<Functor, T>) {
    using Result = decltype(ops::apply_functor<Functor>([](int) { return T{}; }));
    const auto loop = [](void* out, const Run* operands, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        static_cast<Result*>(out)[i] = ops::apply_functor<Functor>(
            [&](int at) { return static_cast<const T*>(operands[at].first)[i * operands[at].step]; });
      }
    };
    return {loop, kHeldAs<T>, kHeldAs<Result>};
  }
  return {};
}

template <class Functor>
Kernel kernel_for(DType dtype) {
  if (kind_of(dtype) != DTypeKind::Complex) {
    return widest_like(dtype) == DType::Int64 ? kernel_of<Functor, int64_t>() : kernel_of<Functor, double>();
  }
  if constexpr (ops::Takes<Functor, Complex<float>>) {
    return dtype == DType::Complex128 ? kernel_of<Functor, Complex<double>>() : kernel_of<Functor, Complex<float>>();
  } else {
    return kernel_of<Functor, ops::Wide>();
  }
}

Kernel kernel_for(ops::Function function, DType dtype) {
  switch (function) {
#define SLIM_X(name)        \
  case ops::Function::name: \
    return kernel_for<ops::name>(dtype);
    SLIM_COMMON_FUNCTIONS(SLIM_X)
    SLIM_WIDE_FUNCTIONS(SLIM_X)
#undef SLIM_X
  }
  return {};
}

}  // namespace

SlimTensor elementwise(const ops::Elementwise& op) {
  const Kernel kernel = kernel_for(op.function, op.dtype);
  if (kernel.loop == nullptr) {
    fail(ErrorKind::Unsupported, "dtype ", op.dtype, " is not supported");
  }
  const SlimTensor out = op.empty_result(kernel.result, kCpu);
  std::vector<SlimTensor> operands;
  std::vector<Dims> strides{out.strides()};
  for (const SlimTensor& given : op.operands) {
    const SlimTensor rounded = given.dim() > 0 ? to(given, op.dtype, kCpu) : given;
    strides.push_back(operands.emplace_back(expand(to(rounded, kernel.computed, kCpu), op.sizes)).strides());
  }
  const Walk walk(op.sizes, strides, Walk::Order::Any);
  walk.run([&](const int64_t* offsets, int64_t count) {
    std::array<Run, 3> runs{};
    for (size_t at = 0; at < operands.size(); ++at) {
      runs[at] = {operands[at].bytes() + offsets[at + 1] * operands[at].item_size(), walk.step(at + 1)};
    }
    kernel.loop(out.bytes() + offsets[0] * out.item_size(), runs.data(), count);  // which is dense along a run
  });
  return to(out, op.result, kCpu);
}

}  // namespace slim::cpu
