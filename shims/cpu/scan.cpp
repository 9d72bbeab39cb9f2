#include "core/copy.h"
#include "core/pages.h"
#include "cpu/ops.h"
#include "cpu/parallel.h"

namespace slim::cpu {
namespace {

// Sums in place, a strip of neighbouring columns at a time. The running sums are as wide as libtorch's.
template <class T>
void running_sums(const ops::Scan& op, T* data) {
  using Sum =
      std::conditional_t<std::is_integral_v<T>, uint64_t, std::conditional_t<kIsReducedFloat<T>, float, double>>;
  constexpr int64_t kStrip = 256;
  constexpr int64_t kGrain = 1 << 15;
  const int64_t strips = ceil_div(op.inner, kStrip);
  parallel_for(op.outer * strips, kGrain / (op.length * std::min(op.inner, kStrip)), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % strips * kStrip;
      const int64_t width = std::min(kStrip, op.inner - first);
      T* row = data + task / strips * op.length * op.inner + first;
      if (op.inner == 1) {
        Sum sum = 0;
        for (int64_t i = 0; i < op.length; ++i) {
          row[i] = convert<T>(sum += convert<Sum>(row[i]));
        }
        continue;
      }
      std::array<Sum, kStrip> sums;
      std::fill_n(sums.begin(), width, Sum{});
      for (int64_t i = 0; i < op.length; ++i, row += op.inner) {
        for (int64_t j = 0; j < width; ++j) {
          row[j] = convert<T>(sums[j] += convert<Sum>(row[j]));
        }
      }
    }
  });
}

}  // namespace

SlimTensor cumsum(const ops::Scan& op) {
  SlimTensor out = copy_as(op.input, contiguous_strides(op.input.sizes()), op.dtype, kCpu);
  if (out.numel() > 0) {
    dispatch_among<int64_t, float, double, BFloat16, Half, int32_t, int16_t, int8_t, uint8_t>(
        op.dtype, [&]<class T>() { running_sums(op, out.data<T>()); });
  }
  return out;
}

}  // namespace slim::cpu
