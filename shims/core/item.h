// Between one-element tensors and C++ values.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "core/copy.h"

namespace slim {

// Whether converting `value` to To loses no more than precision. As in libtorch, a negative integer
// fits an unsigned type when its magnitude does.
template <class To, class From>
bool fits(From value) {
  if constexpr (std::is_same_v<To, From> || std::is_same_v<To, bool> || std::is_same_v<From, bool>) {
    return true;
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return fits<decltype(To::real)>(value.real) && fits<decltype(To::real)>(value.imag);
  } else if constexpr (kIsComplex<From>) {
    return !convert<bool>(value.imag) && fits<To>(value.real);
  } else if constexpr (kIsComplex<To>) {
    return fits<decltype(To::real)>(value);
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    if (std::is_unsigned_v<To> && std::cmp_less(value, 0)) {
      return std::in_range<To>(0 - static_cast<uint64_t>(static_cast<int64_t>(value)));
    }
    return std::in_range<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    const auto wide = convert<double>(value);
    return wide >= static_cast<double>(std::numeric_limits<To>::min()) &&
           wide <= static_cast<double>(std::numeric_limits<To>::max()) &&
           wide < std::ldexp(1.0, std::numeric_limits<To>::digits);
  } else {
    return !std::isfinite(convert<double>(value)) || std::isfinite(convert<double>(convert<To>(value)));
  }
}

template <class T>
T load_unaligned(const std::byte* address) {
  if constexpr (std::is_same_v<T, bool>) {
    return *address != std::byte{0};
  } else {
    T value;
    memcpy(&value, address, sizeof(T));
    return value;
  }
}

// The general case of item(), kept apart so that the usual one needs no stack frame.
template <class T>
[[gnu::noinline]] T converted_item(const SlimTensor& given) {
  require(given.numel() == 1, "expected one element, got ", given);
  const SlimTensor tensor = to(given, given.dtype(), kCpu);
  if (tensor.dtype() == kDTypeOf<T>) {
    return load_unaligned<T>(tensor.bytes());
  }
  return dispatch(tensor.dtype(), [&]<class From>() {
    const auto value = load_unaligned<From>(tensor.bytes());
    require(fits<T>(value), "the ", tensor.dtype(), " value does not fit in ", kDTypeOf<T>);
    return convert<T>(value);
  });
}

// The only element of `tensor`, which must fit in T.
template <class T>
[[gnu::always_inline]] inline T item(const SlimTensor& tensor) {
  if (tensor.numel() == 1 && tensor.device().is_cpu() && tensor.dtype() == kDTypeOf<T>) [[likely]] {
    return load_unaligned<T>(tensor.storage()->data() + tensor.storage_offset() * sizeof(T));
  }
  return converted_item<T>(tensor);
}

// Fails, naming the tensor, if it holds an infinity or a NaN.
void require_finite(const SlimTensor& tensor, const char* name);

// A 0-d CPU tensor.
template <class T>
SlimTensor scalar_tensor(T value) {
  SlimTensor tensor = empty({}, kDTypeOf<T>);
  *tensor.data<T>() = value;
  return tensor;
}

}  // namespace slim
