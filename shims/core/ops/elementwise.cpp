#include "core/ops/elementwise.h"

#include "core/copy.h"
#include "core/views.h"

namespace slim::ops {
namespace {

constexpr std::array<std::pair<DType, DType>, 3> kComplexOf{
    {{DType::Float16, DType::Complex32}, {DType::Float32, DType::Complex64}, {DType::Float64, DType::Complex128}}};

}  // namespace

Dims broadcast_sizes(IntSpan a, IntSpan b) {
  const IntSpan shorter = a.size() < b.size() ? a : b;
  Dims sizes = a.size() < b.size() ? b : a;
  for (size_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = sizes[sizes.size() - shorter.size() + d];
    require(size == shorter[d] || size == 1 || shorter[d] == 1, "sizes ", a, " and ", b, " do not broadcast");
    size = size == 1 ? shorter[d] : size;
  }
  return sizes;
}

DType promote(DType a, DType b) {
  if (std::pair(kind_of(a), item_size(a)) < std::pair(kind_of(b), item_size(b))) {
    std::swap(a, b);
  }
  if (a == b) {
    return a;
  }
  if (kind_of(a) == DTypeKind::Complex) {
    return complex_dtype(promote(real_dtype(a), real_dtype(b)));
  }
  if (kind_of(a) != kind_of(b) || item_size(a) != item_size(b)) {
    return a;
  }
  const bool floats = kind_of(a) == DTypeKind::Float;
  require(item_size(a) == (floats ? 2 : 1), "no dtype holds both ", a, " and ", b);
  return floats ? DType::Float32 : DType::Int16;
}

DType real_dtype(DType dtype) {
  const auto* found = std::ranges::find(kComplexOf, dtype, &std::pair<DType, DType>::second);
  return found != kComplexOf.end() ? found->first : dtype;
}

DType complex_dtype(DType part) {
  const auto* found = std::ranges::find(kComplexOf, part, &std::pair<DType, DType>::first);
  require(found != kComplexOf.end(), "there are no complex numbers of ", part);
  return found->second;
}

DType computed_float(DType dtype) {
  if (kind_of(dtype) != DTypeKind::Float || item_size(dtype) < 2) {
    fail(ErrorKind::Unsupported, "expected float16, bfloat16, float32 or float64, got ", dtype);
  }
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

void require_index_vector(const SlimTensor& tensor, const char* name) {
  require(tensor.dim() == 1 && (tensor.dtype() == DType::Int64 || tensor.dtype() == DType::Int32), "the ", name,
          " must be a vector of int64 or int32, got ", tensor);
}

DType result_dtype(const SlimTensor& a, const SlimTensor& b) {
  const auto weight = [](const SlimTensor& tensor) { return tensor.is_number() ? 0 : tensor.dim() == 0 ? 1 : 2; };
  const auto dtype_of = [](const SlimTensor& tensor) {
    const DTypeKind kind = tensor.is_number() ? kind_of(tensor.dtype()) : DTypeKind::Unknown;
    return kind == DTypeKind::Float ? DType::Float32 : kind == DTypeKind::Complex ? DType::Complex64 : tensor.dtype();
  };
  if (weight(a) == weight(b)) {
    return promote(dtype_of(a), dtype_of(b));
  }
  const DType major = dtype_of(weight(a) > weight(b) ? a : b);
  const DType minor = dtype_of(weight(a) > weight(b) ? b : a);
  if (kind_of(minor) <= kind_of(major)) {
    return major;
  }
  return kind_of(major) == DTypeKind::Float ? promote(major, DType::Complex32) : minor;
}

Elementwise::Elementwise(Function function, std::initializer_list<SlimTensor> given, DType dtype, DType result)
    : function(function), operands(given), dtype(dtype), result(result) {
  const bool scales = function == Function::Multiply || function == Function::Divide;
  for (SlimTensor& operand : operands) {
    sizes = broadcast_sizes(sizes, operand.sizes());
    if (operand.dim() == 0 && operand.device().is_cpu()) {
      // As in libtorch, a single factor or divisor of 16-bit floats keeps the range and the digits of a float32.
      const bool wide = scales && &operand == &operands[1] && kind_of(dtype) == DTypeKind::Float;
      operand = to(operand, wide ? promote(dtype, DType::Float32) : dtype, kCpu);
    }
  }
}

SlimTensor Elementwise::empty_result(DType held_as, Device device) const {
  std::vector<Dims> strides(operands.size());
  std::ranges::transform(operands, strides.begin(),
                         [&](const SlimTensor& operand) { return expand(operand, sizes).strides(); });
  return empty_strided(sizes, strides_following(sizes, strides), held_as, device);
}

}  // namespace slim::ops
