#include "entries/fft.h"

#include <cmath>
#include <numbers>

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "core/views.h"
#include "cpu/ops/fft.h"
#include "cuda/ops/ops.h"
#include "entries/elementwise.h"

namespace slim::composite {
namespace {

// libtorch lays a result out as its library of transforms wants it, which is cuFFT on a GPU, and MKL on x86.
#ifdef __x86_64__
constexpr bool kHasMkl = true;
#else
constexpr bool kHasMkl = false;
#endif
constexpr size_t kMostAtOnce = 3;  // dimensions that cuFFT transforms

Dims outermost_first(IntSpan dims, const Dims& strides) {
  Dims sorted = dims;
  std::ranges::stable_sort(sorted, std::greater(), [&](int64_t dim) { return strides[dim]; });
  return sorted;
}

// After one step, the transformed dimensions are innermost, and the others keep their order.
Dims after_step(bool gpu, const Dims& sizes, const Dims& strides, IntSpan dims) {
  Dims others;
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (std::ranges::find(dims, d) == dims.end()) {
      others.push_back(d);
    }
  }
  const bool plain = !kHasMkl && !gpu;
  return plain ? contiguous_strides(sizes)
               : strides_in_order(sizes, ops::joined(outermost_first(others, strides), dims));
}

Dims after_complex_steps(bool gpu, const Dims& sizes, Dims strides, IntSpan dims) {
  for (Dims left = dims; !left.empty();) {
    const Dims sorted = outermost_first(left, strides);
    const size_t count = gpu ? std::min(kMostAtOnce, sorted.size()) : sorted.size();
    strides = after_step(gpu, sizes, strides, IntSpan(sorted).last(count));
    left = IntSpan(sorted).first(sorted.size() - count);
  }
  return strides;
}

IntSpan but_last(IntSpan dims) { return dims.first(dims.size() - 1); }

bool is_one_gpu_step(IntSpan dims) {
  return dims.size() <= kMostAtOnce && (dims.size() < 2 || dims[0] != 0 || dims[1] != 1);
}

Dims after_real_steps(bool gpu, const SlimTensor& self, const Dims& sizes, IntSpan dims) {
  if (!gpu) {
    return after_step(gpu, sizes, self.strides(),
                      ops::joined(outermost_first(but_last(dims), self.strides()), dims.last(1)));
  }
  if (is_one_gpu_step(dims)) {
    return after_step(gpu, sizes, self.strides(), dims);
  }
  return sizes[dims.back()] != self.size(dims.back()) / 2 + 1
             ? contiguous_strides(sizes)
             : after_complex_steps(gpu, sizes, after_step(gpu, sizes, self.strides(), dims.last(1)), but_last(dims));
}

// The operand, with parts of at least 32 bits.
SlimTensor checked(const SlimTensor& self, DTypeKind kind, IntSpan dims, int64_t normalization) {
  require(kind_of(self.dtype()) == kind, "expected ", kind == DTypeKind::Float ? "floats" : "complex numbers", ", got ",
          self);
  require(normalization >= 0 && normalization <= 2, "unknown normalization ", normalization);
  ops::dim_set(dims, self.dim());
  require(std::ranges::all_of(dims, [&](int64_t dim) { return dim >= 0 && dim < self.dim() && self.size(dim) > 0; }),
          "cannot transform dimensions ", dims, " of ", self);
  return to(self, ops::promote(self.dtype(), DType::Float32), self.device());
}

double scale_for(int64_t length, int64_t normalization) {
  return std::pow(static_cast<double>(length), -0.5 * static_cast<double>(normalization));
}

// As cpu::fourier. On a GPU every transform is complex: for a real result, the points that have a mirror image count
// twice, and the imaginary parts are dropped.
void fourier(const SlimTensor& out, const SlimTensor& input, int64_t dim, int64_t length, bool forward, double scale) {
  if (out.device().is_cpu()) {
    return cpu::fourier(out, input, dim, length, forward, scale);
  }
  if (out.numel() == 0) {
    return;
  }
  const int64_t count = out.numel() / out.size(dim);
  const bool real = !ops::is_complex(out);
  const DType dtype = real ? ops::complex_dtype(out.dtype()) : out.dtype();
  const SlimTensor lines = empty({cuda::fourier_batch(count), length}, dtype, out.device());
  zero(lines);
  Dims sizes = slim::transpose(out, dim, -1).sizes();
  sizes.back() = length;
  const SlimTensor points = slim::transpose(slim::reshape(slim::narrow(lines, 0, 0, count), sizes), dim, -1);
  const int64_t given = real ? length / 2 + 1 : length;
  copy(slim::narrow(points, dim, 0, given), slim::narrow(input, dim, 0, given));
  const auto scale_points = [&](int64_t first, int64_t many, double factor) {
    const SlimTensor parts = ops::view_as_real(slim::narrow(lines, 1, first, many));
    copy(parts, mul_scalar(DeviceType::CUDA, parts, factor));
  };
  if (real && length > 2) {
    scale_points(1, (length - 1) / 2, 2);
  }
  if (!cuda::fourier(lines, forward)) {
    const SlimTensor on_host = to(lines, dtype, kCpu);
    cpu::fourier(on_host, on_host, 1, length, forward, 1);
    copy(lines, on_host);
  }
  if (scale != 1) {
    scale_points(0, length, scale);
  }
  copy(out, real ? ops::part_of(points, 0) : slim::narrow(points, dim, 0, out.size(dim)));
}

// The first step reads `from`, and the others work in place.
void transform(const SlimTensor& out, const SlimTensor& from, IntSpan dims, int64_t normalization, bool forward) {
  for (size_t step = 0; step < dims.size(); ++step) {
    const int64_t dim = dims[dims.size() - 1 - step];
    fourier(out, step == 0 ? from : out, dim, from.size(dim), forward, scale_for(from.size(dim), normalization));
  }
}

}  // namespace

SlimTensor fft_c2c(DeviceType on, const SlimTensor& self, IntSpan dim, int64_t normalization, bool forward) {
  const bool gpu = on == DeviceType::CUDA;
  const SlimTensor input = checked(self, DTypeKind::Complex, dim, normalization);
  if (dim.empty()) {
    return clone(self);
  }
  const Dims strides = after_complex_steps(gpu, self.sizes(), self.strides(), dim);
  const SlimTensor out = empty_strided(self.sizes(), strides, input.dtype(), self.device());
  transform(out, input, dim, normalization, forward);
  return to(out, self.dtype(), self.device());
}

SlimTensor fft_r2c(DeviceType on, const SlimTensor& self, IntSpan dim, int64_t normalization, bool onesided) {
  const bool gpu = on == DeviceType::CUDA;
  const SlimTensor input = checked(self, DTypeKind::Float, dim, normalization);
  require(!dim.empty(), "no dimension is given");
  Dims sizes = self.sizes();
  sizes[dim.back()] = onesided ? sizes[dim.back()] / 2 + 1 : sizes[dim.back()];
  const SlimTensor out =
      empty_strided(sizes, after_real_steps(gpu, self, sizes, dim), ops::complex_dtype(input.dtype()), self.device());
  transform(out, input, dim, normalization, true);
  return self.dtype() == DType::Float16 ? to(out, DType::Complex32, self.device()) : out;
}

SlimTensor fft_c2r(DeviceType on, const SlimTensor& self, IntSpan dim, int64_t normalization, int64_t last_dim_size) {
  const bool gpu = on == DeviceType::CUDA;
  SlimTensor input = checked(self, DTypeKind::Complex, dim, normalization);
  require(!dim.empty() && last_dim_size > 0 && self.size(dim.back()) > last_dim_size / 2, self,
          " is too short for a result of ", last_dim_size, " points");
  Dims sizes = self.sizes();
  sizes[dim.back()] = last_dim_size;
  input = dim.size() > 1 ? fft_c2c(on, input, but_last(dim), normalization, false) : input;
  const Dims strides = gpu && is_one_gpu_step(dim)
                           ? after_step(gpu, sizes, contiguous_strides(self.sizes()), dim)
                           : after_step(gpu, sizes, dim.size() > 1 ? input.strides() : self.strides(), dim.last(1));
  const SlimTensor out = empty_strided(sizes, strides, ops::real_dtype(input.dtype()), self.device());
  fourier(out, input, dim.back(), last_dim_size, false, scale_for(last_dim_size, normalization));
  return to(out, ops::real_dtype(self.dtype()), self.device());
}

SlimTensor hann_window_periodic(DeviceType, int64_t window_length, bool periodic, const TensorOptions& options) {
  SlimTensor out = options.empty(Dims{window_length}, DType::Float32);
  require(kind_of(out.dtype()) == DTypeKind::Float, "a window cannot be of ", out.dtype());
  const SlimTensor wide = empty(out.sizes(), DType::Float64);
  const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? window_length : window_length - 1);
  for (int64_t i = 0; i < window_length; ++i) {
    wide.data<double>()[i] = window_length > 1 ? 0.5 - 0.5 * std::cos(step * static_cast<double>(i)) : 1;
  }
  copy(out, wide);
  return out;
}

SlimTensor hann_window(DeviceType on, int64_t window_length, const TensorOptions& options) {
  return hann_window_periodic(on, window_length, true, options);
}

}  // namespace slim::composite
