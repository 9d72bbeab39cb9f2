#include "cpu/ops/reductions.h"

#include <numeric>

#include "core/ops/elementwise.h"
#include "core/ops/running.h"
#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGrain = 1 << 13;

template <class T>
T combined(Reduction reduction, T x, T y) {
  if constexpr (!kIsComplex<T>) {
    if (reduction == Reduction::Max) {
      return x > y || std::isnan(x) ? x : y;
    }
  }
  return reduction == Reduction::Sum ? ops::Add()(x, y, convert<T>(1)) : ops::Multiply()(x, y);
}

// A contiguous tensor in which each run of `length` elements makes one of a result with `sizes`.
struct Runs {
  SlimTensor rows;
  Dims sizes;
  int64_t length;
};

Runs runs_of(const SlimTensor& input, uint64_t dims, bool keep_dims, DType dtype) {
  Dims order;
  Dims sizes;
  int64_t length = 1;
  for (int64_t d = 0, kept = 0; d < input.dim(); ++d) {
    const bool reduced = (dims >> d & 1) != 0;
    order.insert(reduced ? d : kept++, d);
    length *= reduced ? input.size(d) : 1;
    if (!reduced || keep_dims) {
      sizes.push_back(reduced ? 1 : input.size(d));
    }
  }
  return {contiguous_as(permute(input, order), dtype), sizes, length};
}

// In parts that stay in the cache, and are short enough to be summed in T.
template <class T>
double log_sum_exp_of(const Kernels& kernels, const T* row, int64_t length) {
  constexpr int64_t kPart = 2048;
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  alignas(kCacheLine) std::array<T, kPart> part;
  const auto bytes = [](T* values) { return reinterpret_cast<std::byte*>(values); };
  ops::SoFar<double> result{-kInfinity, 0};
  for (int64_t begin = 0; begin < length; begin += kPart) {
    const std::span<const T> values(row + begin, std::min(kPart, length - begin));
    std::fill_n(std::ranges::copy(values, part.begin()).out, -std::ssize(values) & (kernels.lanes - 1), -kInfinity);
    T maximum{};
    T total{};
    kernels.softmax_row(bytes(part.data()), std::ssize(values), bytes(&maximum), bytes(&total));
    const bool overflows = maximum == kInfinity && std::ranges::none_of(values, [](T x) { return std::isnan(x); });
    result =
        ops::joined_runs(ops::Running::LogSumExp, result, {maximum + (overflows ? 0 : std::log(double{total})), 0});
  }
  return result.value;
}

}  // namespace

SlimTensor reduce(Reduction reduction, const SlimTensor& input, uint64_t dims, bool keep_dims) {
  const bool chooses = reduction == Reduction::Max;
  const Runs runs = runs_of(input, dims, keep_dims, (chooses ? widest_like : wide_dtype)(input.dtype()));
  const int64_t length = runs.length;
  require(length > 0 || !chooses, "there is nothing to choose from in ", input);
  SlimTensor out = empty(runs.sizes, runs.rows.dtype());
  dispatch_among<int64_t, double, Complex<double>>(out.dtype(), [&]<class T>() {
    const auto combine = [&](T x, T y) { return combined(reduction, x, y); };
    parallel_for(out.numel(), kGrain / (length + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* row = runs.rows.data<T>() + i * length;
        out.data<T>()[i] = length > 0 ? std::accumulate(row + 1, row + length, *row, combine)
                                      : convert<T>(reduction == Reduction::Product);
      }
    });
  });
  return out;
}

SlimTensor log_sum_exp(const SlimTensor& input, uint64_t dims, bool keep_dims) {
  const DType result = kind_of(input.dtype()) < DTypeKind::Float ? DType::Float32 : input.dtype();
  const Runs runs = runs_of(input, dims, keep_dims, ops::computed_float(result));
  const SlimTensor out = empty(runs.sizes, runs.rows.dtype());
  const Kernels& kernels = kernels_for(out.dtype());
  dispatch_among<float, double>(out.dtype(), [&]<class T>() {
    parallel_for(out.numel(), kGrain / (runs.length + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        out.data<T>()[i] = static_cast<T>(log_sum_exp_of(kernels, runs.rows.data<T>() + i * runs.length, runs.length));
      }
    });
  });
  return to(out, result, kCpu);
}

SlimTensor layer_norm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& bias, double epsilon) {
  const int64_t width = input.size(-1);
  require(weight.sizes() == Dims{width} && bias.sizes() == Dims{width}, "cannot normalize ", input, " with ", weight,
          " and ", bias);
  const DType computed = ops::computed_float(input.dtype());
  const SlimTensor out = copy_as(input, contiguous_strides(input.sizes()), computed, kCpu);
  const SlimTensor scales = contiguous_as(weight, computed);
  const SlimTensor shifts = contiguous_as(bias, computed);
  dispatch_among<float, double>(computed, [&]<class T>() {
    parallel_for(out.numel() / std::max<int64_t>(width, 1), kGrain / (width + 1), [&](int64_t begin, int64_t end) {
      for (T* row = out.data<T>() + begin * width; row != out.data<T>() + end * width; row += width) {
        const double mean = std::reduce(row, row + width, 0.0) / static_cast<double>(width);
        const double squares =
            std::transform_reduce(row, row + width, 0.0, std::plus(), [&](T x) { return (x - mean) * (x - mean); });
        const double factor = 1 / std::sqrt(squares / static_cast<double>(width) + epsilon);
        for (int64_t i = 0; i < width; ++i) {
          row[i] = static_cast<T>((row[i] - mean) * factor) * scales.data<T>()[i] + shifts.data<T>()[i];
        }
      }
    });
  });
  return to(out, input.dtype(), kCpu);
}

}  // namespace slim::cpu
