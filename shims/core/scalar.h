// Scalar: a number that an operator takes beside its tensors. It keeps its kind and every digit.
#pragma once

#include "core/tensor.h"

namespace slim {

class Scalar {
 public:
  Scalar(bool value) : kind_(DTypeKind::Bool), integer_(value ? 1 : 0), value_{value ? 1.0 : 0.0, 0} {}
  Scalar(int64_t value) : kind_(DTypeKind::Integer), integer_(value), value_{static_cast<double>(value), 0} {}
  Scalar(int value) : Scalar(int64_t{value}) {}
  Scalar(double value) : kind_(DTypeKind::Float), value_{value, 0} {}
  Scalar(Complex<double> value) : kind_(DTypeKind::Complex), value_(value) {}

  DTypeKind kind() const { return kind_; }
  // The dtype of a tensor that is made from it: bool, int64, float32 or complex64.
  DType default_dtype() const;
  // Whether real() loses nothing.
  bool is_double() const;
  // Throws if it has an imaginary part.
  double real() const;
  Scalar operator-() const;

  // A 0-d CPU tensor that counts as a number when dtypes are promoted: it has a kind, but no width.
  SlimTensor operand() const;
  // A 0-d tensor of `dtype`. Throws unless that holds the value, but for rounding.
  SlimTensor element(DType dtype, Device device = kCpu) const;

 private:
  DTypeKind kind_;
  int64_t integer_ = 0;
  Complex<double> value_;
};

std::string to_text(const Scalar& number);

}  // namespace slim
