#include "entries/elementwise.h"

#include "core/copy.h"
#include "core/ops/parts.h"
#include "cpu/ops/elementwise.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

using ops::Function;

SlimTensor compute(DeviceType on, const ops::Elementwise& op) {
  return pick(on, cpu::elementwise, cuda::elementwise)(op);
}

DType at_least_float(DType dtype) { return kind_of(dtype) < DTypeKind::Float ? DType::Float32 : dtype; }

SlimTensor of_one(DeviceType on, Function function, const SlimTensor& self, DType dtype) {
  return compute(on, {function, {self}, dtype, dtype});
}

SlimTensor of_two(DeviceType on, Function function, const SlimTensor& self, const SlimTensor& other,
                  std::optional<DType> result = {}) {
  const DType dtype = ops::result_dtype(self, other);
  return compute(on, {function, {self, other}, dtype, result.value_or(dtype)});
}

SlimTensor negated(DeviceType on, const SlimTensor& self) { return mul_scalar(on, self, -1); }

}  // namespace

#define SLIM_OF_FLOATS(name, function)                                         \
  SlimTensor name(DeviceType on, const SlimTensor& self) {                     \
    return of_one(on, Function::function, self, at_least_float(self.dtype())); \
  }
SLIM_OF_FLOATS(reciprocal, Reciprocal)
SLIM_OF_FLOATS(exp, Exp)
SLIM_OF_FLOATS(expm1, Expm1)
SLIM_OF_FLOATS(log, Log)
SLIM_OF_FLOATS(log1p, Log1p)
SLIM_OF_FLOATS(log2, Log2)
SLIM_OF_FLOATS(log10, Log10)
SLIM_OF_FLOATS(sqrt, Sqrt)
SLIM_OF_FLOATS(rsqrt, Rsqrt)
SLIM_OF_FLOATS(sin, Sin)
SLIM_OF_FLOATS(cos, Cos)
SLIM_OF_FLOATS(tan, Tan)
SLIM_OF_FLOATS(sinh, Sinh)
SLIM_OF_FLOATS(cosh, Cosh)
SLIM_OF_FLOATS(tanh, Tanh)
SLIM_OF_FLOATS(asin, Asin)
SLIM_OF_FLOATS(acos, Acos)
SLIM_OF_FLOATS(atan, Atan)
SLIM_OF_FLOATS(sigmoid, Sigmoid)
#undef SLIM_OF_FLOATS

#define SLIM_OF_TWO(name, function, ...)                                            \
  SlimTensor name(DeviceType on, const SlimTensor& self, const SlimTensor& other) { \
    return of_two(on, Function::function, self, other __VA_OPT__(, ) __VA_ARGS__);  \
  }
SLIM_OF_TWO(mul_tensor, Multiply)
SLIM_OF_TWO(floor_divide, FloorDivide)
SLIM_OF_TWO(pow_tensor_tensor, Power)
SLIM_OF_TWO(eq_tensor, Equal, DType::Bool)
SLIM_OF_TWO(ne_tensor, NotEqual, DType::Bool)
SLIM_OF_TWO(bitwise_and_tensor, BitAnd)
SLIM_OF_TWO(bitwise_or_tensor, BitOr)
SLIM_OF_TWO(bitwise_left_shift_tensor, ShiftLeft)
SLIM_OF_TWO(bitwise_right_shift_tensor, ShiftRight)
#undef SLIM_OF_TWO

#define SLIM_WITH_NUMBER(name)                                                    \
  SlimTensor name##_scalar(DeviceType on, const SlimTensor& self, Scalar other) { \
    return name##_tensor(on, self, other.operand());                              \
  }
SLIM_WITH_NUMBER(mul)
SLIM_WITH_NUMBER(div)
SLIM_WITH_NUMBER(eq)
SLIM_WITH_NUMBER(ne)
#undef SLIM_WITH_NUMBER

SlimTensor add_tensor(DeviceType on, const SlimTensor& self, const SlimTensor& other, Scalar alpha) {
  const DType dtype = ops::result_dtype(self, other);
  // A shim passes any alpha as a double.
  require(kind_of(dtype) >= DTypeKind::Float || alpha.real() == std::trunc(alpha.real()),
          "integers cannot be scaled by ", alpha);
  require(alpha.kind() != DTypeKind::Bool || dtype == DType::Bool, "only booleans can be scaled by a boolean");
  return compute(on, {Function::Add, {self, other, alpha.element(dtype)}, dtype, dtype});
}

SlimTensor sub_tensor(DeviceType on, const SlimTensor& self, const SlimTensor& other, Scalar alpha) {
  require(self.dtype() != DType::Bool && other.dtype() != DType::Bool && alpha.kind() != DTypeKind::Bool,
          "bools cannot be subtracted, nor scale a difference");
  return add_tensor(on, self, other, -alpha);
}

SlimTensor add_scalar(DeviceType on, const SlimTensor& self, Scalar other, Scalar alpha) {
  return add_tensor(on, self, other.operand(), alpha);
}

SlimTensor sub_scalar(DeviceType on, const SlimTensor& self, Scalar other, Scalar alpha) {
  return sub_tensor(on, self, other.operand(), alpha);
}

SlimTensor div_tensor(DeviceType on, const SlimTensor& self, const SlimTensor& other) {
  const DType dtype = at_least_float(ops::result_dtype(self, other));
  return compute(on, {Function::Divide, {self, other}, dtype, dtype});
}

SlimTensor pow_tensor_scalar(DeviceType on, const SlimTensor& self, Scalar exponent) {
  const DType dtype = ops::result_dtype(self, exponent.operand());
  require(kind_of(dtype) >= DTypeKind::Float || exponent.real() >= 0, "integers have no negative powers");
  const SlimTensor power = dtype == DType::Float32 ? exponent.operand() : exponent.element(dtype);
  return compute(on, {Function::Power, {self, power}, dtype, dtype});
}

// In the exponent's layout, which compiled code assumes, though libtorch's result is contiguous.
SlimTensor pow_scalar(DeviceType on, Scalar self, const SlimTensor& exponent) {
  return pow_tensor_tensor(on, self.operand(), exponent);
}

SlimTensor neg(DeviceType on, const SlimTensor& self) {
  require(self.dtype() != DType::Bool, "bool has no negatives");
  return of_one(on, Function::Negate, self, self.dtype());
}

SlimTensor sgn(DeviceType on, const SlimTensor& self) { return of_one(on, Function::Sign, self, self.dtype()); }

SlimTensor abs(DeviceType on, const SlimTensor& self) {
  return compute(on, {Function::Magnitude, {self}, self.dtype(), ops::real_dtype(self.dtype())});
}

SlimTensor angle(DeviceType on, const SlimTensor& self) {
  const DType dtype = at_least_float(self.dtype());
  return compute(on, {Function::Angle, {self}, dtype, ops::real_dtype(dtype)});
}

SlimTensor polar(DeviceType on, const SlimTensor& abs, const SlimTensor& angle) {
  require(abs.dtype() == angle.dtype(), "the operands differ in dtype: ", abs, " and ", angle);
  return compute(on, {Function::Polar, {abs, angle}, abs.dtype(), ops::complex_dtype(abs.dtype())});
}

SlimTensor where_self(DeviceType on, const SlimTensor& condition, const SlimTensor& self, const SlimTensor& other) {
  require(condition.dtype() == DType::Bool, "expected a condition of bool, got ", condition);
  const DType dtype = ops::result_dtype(self, other);
  return compute(on, {Function::Where, {condition, self, other}, dtype, dtype});
}

// Compiled code takes these two for views, with the same strides.
SlimTensor conj(DeviceType on, const SlimTensor& self) {
  if (!ops::is_complex(self)) {
    return self;
  }
  SlimTensor out = clone_preserve_strides(self);
  const SlimTensor parts = ops::part_of(without_broadcasts(out, out.strides()), 1);
  copy(parts, negated(on, parts));
  return out;
}

SlimTensor neg_view(DeviceType on, const SlimTensor& self) {
  SlimTensor out = clone_preserve_strides(self);
  const SlimTensor distinct = without_broadcasts(out, out.strides());
  copy(distinct, negated(on, distinct));
  return out;
}

SlimTensor conj_physical(DeviceType on, const SlimTensor& self) { return conj(on, clone(self)); }

}  // namespace slim::composite
