#include "cpu/ops/scan.h"

#include "core/ops/elementwise.h"
#include "core/ops/indexing.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/ops/elementwise.h"
#include "cpu/ops/operands.h"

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

// The positions of the elements that are not zero, counted in row-major order.
SlimTensor flat_nonzero(const SlimTensor& input) {
  const SlimTensor mask = contiguous_as(input, DType::Bool);
  const std::span flags(mask.data<uint8_t>(), mask.numel());
  const int64_t count = mask.numel() - std::ranges::count(flags, 0);
  SlimTensor positions = empty({count}, DType::Int64);
  auto* out = positions.data<int64_t>();
  for (int64_t i = 0, found = 0; found < count; ++i) {
    out[found] = i;
    found += flags[i] != 0 ? 1 : 0;
  }
  return positions;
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

void scan_in_place(const ops::Scan& op, ops::Running running, const SlimTensor& values, const SlimTensor& indices) {
  constexpr int64_t kGrain = 1 << 14;
  auto* positions = reinterpret_cast<int64_t*>(indices.bytes());
  dispatch_among<int64_t, double, Complex<double>>(values.dtype(), [&]<class T>() {
    T* data = values.data<T>();
    parallel_for(op.outer, kGrain / (op.length * op.inner + 1), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin * op.length; line < end * op.length; ++line) {
        const int64_t position = line % op.length;
        for (int64_t at = line * op.inner; at < (line + 1) * op.inner; ++at) {
          ops::SoFar<T> own{data[at], position};
          if (position > 0) {
            own = ops::joined_runs(running, {data[at - op.inner], positions != nullptr ? positions[at - op.inner] : 0},
                                   own);
          }
          data[at] = own.value;
          if (positions != nullptr) {
            positions[at] = own.index;
          }
        }
      }
    });
  });
}

SlimTensor nonzero(const SlimTensor& input) {
  const SlimTensor positions = flat_nonzero(input);
  const int64_t count = positions.numel();
  SlimTensor out = ops::nonzero_output(input, count);
  auto* rest = positions.data<int64_t>();
  for (int64_t d = input.dim(); d-- > 0;) {
    const int64_t size = input.size(d);
    for (int64_t i = 0; i < count; ++i) {
      out.data<int64_t>()[d * count + i] = d == 0 ? rest[i] : std::exchange(rest[i], rest[i] / size) % size;
    }
  }
  return out;
}

SlimTensor nonzero_static(const SlimTensor& input, int64_t size, int64_t fill) {
  SlimTensor out = empty({size, input.dim()}, DType::Int64);
  std::fill_n(out.data<int64_t>(), out.numel(), fill);
  const SlimTensor found = nonzero(input);
  const int64_t count = std::min(size, found.size(0));
  copy(narrow(out, 0, 0, count), narrow(found, 0, 0, count));
  return out;
}

SlimTensor repeat_interleave(const SlimTensor& repeats, std::optional<int64_t> output_size) {
  const SlimTensor wide = contiguous_as(repeats, DType::Int64);
  const std::span counts(wide.data<int64_t>(), wide.numel());
  int64_t total = 0;
  for (const int64_t count : counts) {
    require(count >= 0 && !__builtin_add_overflow(total, count, &total), "cannot repeat an element ", count, " times");
  }
  require(output_size.value_or(total) == total, "the repeats add up to ", total, ", not to ", output_size.value_or(0));
  const SlimTensor out = empty({total}, DType::Int64);
  auto* next = out.data<int64_t>();
  for (int64_t i = 0; i < wide.numel(); ++i) {
    next = std::fill_n(next, counts[i], i);
  }
  return to(out, repeats.dtype(), kCpu);
}

}  // namespace slim::cpu
