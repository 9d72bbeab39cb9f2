#include "entries/random.h"

#include "core/ops/elementwise.h"
#include "core/views.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/random.h"
#include "cuda/ops/ops.h"
#include "entries/elementwise.h"

namespace slim::composite {
namespace {

using Options = const TensorOptions&;
using Format = std::optional<int64_t>;

SlimTensor fractions(DeviceType on, const SlimTensor& out) {
  return on == DeviceType::CPU ? cpu::fill_uniform(out) : cuda::fill_fractions(out);
}

SlimTensor integers(DeviceType on, const SlimTensor& out, int64_t low, int64_t high) {
  return pick(on, cpu::fill_integers, cuda::fill_integers)(out, low, high);
}

SlimTensor drawn(DeviceType on, const SlimTensor& mean, const SlimTensor& std, IntSpan sizes, DType dtype) {
  const SlimTensor spreads = cpu::contiguous_as(std, DType::Float64);
  require(std::ranges::all_of(std::span(spreads.data<double>(), spreads.numel()), [](double x) { return x >= 0; }),
          "a standard deviation is negative or NaN");
  SlimTensor out = randn(on, sizes, {dtype, {}, on});
  copy(out, add_tensor(on, mul_tensor(on, out, std), mean, 1));
  return out;
}

}  // namespace

SlimTensor rand(DeviceType on, IntSpan size, Options options) {
  return fractions(on, options.empty(size, DType::Float32));
}

SlimTensor rand_like(DeviceType on, const SlimTensor& self, Options options, Format memory_format) {
  return fractions(on, options.empty_like(self, memory_format));
}

SlimTensor randn(DeviceType, IntSpan size, Options options) {
  return cpu::fill_normal(options.empty(size, DType::Float32));
}

SlimTensor randn_like(DeviceType, const SlimTensor& self, Options options, Format memory_format) {
  return cpu::fill_normal(options.empty_like(self, memory_format));
}

SlimTensor randint_low(DeviceType on, int64_t low, int64_t high, IntSpan size, Options options) {
  return integers(on, options.empty(size, DType::Int64), low, high);
}

SlimTensor randint(DeviceType on, int64_t high, IntSpan size, Options options) {
  return randint_low(on, 0, high, size, options);
}

void randint_low_out(DeviceType on, int64_t low, int64_t high, IntSpan size, const SlimTensor& out) {
  require(out.sizes() == Dims(size), "the output must have sizes ", size, ", got ", out);
  integers(on, out, low, high);
}

SlimTensor randint_like_low_dtype(DeviceType on, const SlimTensor& self, int64_t low, int64_t high, Options options,
                                  Format memory_format) {
  return integers(on, options.empty_like(self, memory_format), low, high);
}

SlimTensor randint_like(DeviceType on, const SlimTensor& self, int64_t high, Options options, Format memory_format) {
  return randint_like_low_dtype(on, self, 0, high, options, memory_format);
}

SlimTensor randperm(DeviceType, int64_t n, Options options) {
  return cpu::fill_permutation(options.empty(Dims{n}, DType::Int64));
}

SlimTensor uniform(DeviceType, const SlimTensor& self, double from, double to) {
  return cpu::fill_uniform(TensorOptions{}.empty_like(self), from, to);
}

SlimTensor normal_functional(DeviceType, const SlimTensor& self, double mean, double std) {
  return cpu::fill_normal(TensorOptions{}.empty_like(self), mean, std);
}

SlimTensor exponential(DeviceType, const SlimTensor& self, double lambd) {
  return cpu::fill_exponential(TensorOptions{}.empty_like(self), lambd);
}

void bernoulli_float(DeviceType, const SlimTensor& self, double p) { cpu::fill_bernoulli(self, Scalar(p).operand()); }

void bernoulli_tensor(DeviceType, const SlimTensor& self, const SlimTensor& p) { cpu::fill_bernoulli(self, p); }

std::array<SlimTensor, 2> native_dropout(DeviceType on, const SlimTensor& input, double p, std::optional<bool> train) {
  const double keep = train.value_or(true) ? 1 - p : 1;
  const SlimTensor mask = TensorOptions{DType::Bool, {}}.empty_like(input);
  bernoulli_float(on, mask, keep);
  return {mul_scalar(on, mul_tensor(on, input, mask), keep > 0 ? 1 / keep : 0), mask};
}

SlimTensor normal_tensor_tensor(DeviceType on, const SlimTensor& mean, const SlimTensor& std) {
  return drawn(on, mean, std, ops::broadcast_sizes(mean.sizes(), std.sizes()), mean.dtype());
}

SlimTensor normal_tensor_float(DeviceType on, const SlimTensor& mean, double std) {
  return drawn(on, mean, Scalar(std).operand(), mean.sizes(), mean.dtype());
}

SlimTensor normal_float_tensor(DeviceType on, double mean, const SlimTensor& std) {
  return drawn(on, Scalar(mean).operand(), std, std.sizes(), std.dtype());
}

SlimTensor normal_float_float(DeviceType on, double mean, double std, IntSpan size, const TensorOptions& options) {
  return drawn(on, Scalar(mean).operand(), Scalar(std).operand(), size, options.dtype.value_or(DType::Float32));
}

SlimTensor prims_normal(DeviceType on, IntSpan shape, Scalar mean, Scalar std, DType dtype, std::optional<Device>,
                        bool) {
  return drawn(on, mean.operand(), std.operand(), shape, dtype);
}

}  // namespace slim::composite
