#include "core/ops/elementwise.h"

#include <cmath>
#include <limits>

#include "core/copy.h"

namespace slim::ops {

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

SlimTensor scalar(double value, DType dtype, Device device) {
  const SlimTensor host = empty({}, dtype);
  dispatch(dtype, [&]<class T>() {
    if constexpr (kKindOf<T> == DTypeKind::Integer) {
      // The largest 64-bit integers arrive rounded up to a power of two.
      constexpr T kMost = std::numeric_limits<T>::max();
      const double whole = std::trunc(value);
      require(whole >= static_cast<double>(std::numeric_limits<T>::min()) && whole <= static_cast<double>(kMost),
              "the value ", value, " does not fit ", dtype);
      *host.data<T>() = whole == static_cast<double>(kMost) ? kMost : static_cast<T>(whole);
    } else {
      *host.data<T>() = convert<T>(value);
    }
  });
  return to(host, dtype, device);
}

}  // namespace slim::ops
