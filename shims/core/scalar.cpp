#include "core/scalar.h"

#include "core/item.h"

namespace slim {

DType Scalar::default_dtype() const {
  return kind_ == DTypeKind::Bool      ? DType::Bool
         : kind_ == DTypeKind::Integer ? DType::Int64
         : kind_ == DTypeKind::Float   ? DType::Float32
                                       : DType::Complex64;
}

bool Scalar::is_double() const {
  constexpr int64_t kExact = int64_t{1} << std::numeric_limits<double>::digits;
  return value_.imag == 0 && integer_ >= -kExact && integer_ <= kExact;
}

double Scalar::real() const {
  require(value_.imag == 0, "expected a real number, got one with the imaginary part ", value_.imag);
  return value_.real;
}

Scalar Scalar::operator-() const {
  return kind_ <= DTypeKind::Integer ? Scalar(static_cast<int64_t>(-static_cast<uint64_t>(integer_)))
         : kind_ == DTypeKind::Float ? Scalar(-value_.real)
                                     : Scalar(Complex<double>{-value_.real, -value_.imag});
}

SlimTensor Scalar::operand() const {
  SlimTensor tensor = kind_ == DTypeKind::Bool      ? scalar_tensor(integer_ != 0)
                      : kind_ == DTypeKind::Integer ? scalar_tensor(integer_)
                      : kind_ == DTypeKind::Float   ? scalar_tensor(value_.real)
                                                    : scalar_tensor(value_);
  tensor.mark_as_number();
  return tensor;
}

SlimTensor Scalar::element(DType dtype, Device device) const {
  const SlimTensor host = empty({}, dtype);
  dispatch(dtype, [&]<class T>() {
    if constexpr (kKindOf<T> == DTypeKind::Integer) {
      // A shim passes the largest 64-bit integers as doubles, rounded up to a power of two.
      if (kind_ == DTypeKind::Float && value_.real == static_cast<double>(std::numeric_limits<T>::max())) {
        *host.data<T>() = std::numeric_limits<T>::max();
        return;
      }
    }
    const bool whole = kind_ <= DTypeKind::Integer;
    require(whole ? fits<T>(integer_) : fits<T>(value_), "the value ", *this, " does not fit ", dtype);
    *host.data<T>() = whole ? convert<T>(integer_) : convert<T>(value_);
  });
  return to(host, dtype, device);
}

std::string to_text(const Scalar& number) {
  const SlimTensor value = number.operand();
  if (number.kind() != DTypeKind::Complex) {
    return number.kind() == DTypeKind::Float ? to_text(item<double>(value)) : to_text(item<int64_t>(value));
  }
  return concat("(", value.data<double>()[0], ", ", value.data<double>()[1], ")");
}

}  // namespace slim
