#include "cpu/ops/random.h"

#include <cmath>
#include <functional>

#include "core/ops/elementwise.h"
#include "core/ops/random.h"
#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

using ops::open_unit_interval;
using ops::RandomBits;
using ops::unit_interval;

constexpr int64_t kGrain = 1 << 12;

void require_fillable(const SlimTensor& out) {
  require(out.device().is_cpu(), "expected a tensor on the CPU, got one on ", out.device());
  require_writable(out);
}

// Sets element i to draw(its random bits, i), by way of double or int64.
template <class T>
SlimTensor fill(const SlimTensor& out, const std::function<T(RandomBits, int64_t)>& draw) {
  require_fillable(out);
  const SlimTensor values = empty(out.sizes(), kDTypeOf<T>);
  const ops::RandomStream stream = ops::reserve_random(out.numel());
  parallel_for(out.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      values.data<T>()[i] = draw(stream.bits(i), i);
    }
  });
  copy(out, values);
  return out;
}

}  // namespace

SlimTensor fill_uniform(const SlimTensor& out, double low, double high) {
  require(low <= high, "there is no number from ", low, " up to ", high);
  const int digits = ops::significand_digits(out.dtype());
  return fill<double>(out,
                      [&](RandomBits bits, int64_t) { return low + (high - low) * unit_interval(bits.low, digits); });
}

SlimTensor fill_normal(const SlimTensor& out, double mean, double deviation) {
  require(deviation >= 0, "the standard deviation cannot be ", deviation);
  ops::significand_digits(out.dtype());
  require_fillable(out);
  const bool direct = out.dtype() == DType::Float32 && out.is_contiguous();
  const SlimTensor values = direct ? out : empty(out.sizes(), DType::Float64);
  const ops::RandomStream stream = ops::reserve_random(out.numel());
  parallel_for(out.numel(), kGrain, [&](int64_t begin, int64_t end) {
    std::array<double, kNormalsAtOnce> drawn;
    for (int64_t first = begin; first < end; first += kNormalsAtOnce) {
      isa().draw_normals(stream.seed, stream.offset + first, drawn.data());
      for (double& value : drawn) {
        value = mean + deviation * value;
      }
      const int64_t count = std::min(kNormalsAtOnce, end - first);
      if (direct) {
        std::transform(drawn.begin(), drawn.begin() + count, values.data<float>() + first,
                       [](double value) { return convert<float>(value); });
      } else {
        std::copy_n(drawn.begin(), count, values.data<double>() + first);
      }
    }
  });
  if (!direct) {
    copy(out, values);
  }
  return out;
}

SlimTensor fill_exponential(const SlimTensor& out, double rate) {
  require(rate > 0, "the rate must be positive, got ", rate);
  ops::significand_digits(out.dtype());
  return fill<double>(out, [&](RandomBits bits, int64_t) { return -std::log(open_unit_interval(bits.low)) / rate; });
}

SlimTensor fill_integers(const SlimTensor& out, int64_t low, int64_t high) {
  ops::check_randint(out, low, high);
  return fill<int64_t>(out, [&](RandomBits bits, int64_t) { return ops::integer_between(bits, low, high); });
}

SlimTensor fill_bernoulli(const SlimTensor& out, const SlimTensor& chances) {
  const SlimTensor each = contiguous_as(expand(chances, out.sizes()), DType::Float64);
  return fill<int64_t>(out, [&](RandomBits bits, int64_t i) {
    const double chance = each.data<double>()[i];
    require(chance >= 0 && chance <= 1, "a probability must be from 0 to 1, got ", chance);
    return unit_interval(bits.low) < chance ? 1 : 0;
  });
}

SlimTensor fill_permutation(const SlimTensor& out) {
  ops::check_randint(out, 0, std::max<int64_t>(out.numel(), 1));
  const SlimTensor order = fill<int64_t>(empty(out.sizes(), DType::Int64), [](RandomBits bits, int64_t i) {
    return ops::integer_between(bits, 0, i + 1);
  });
  auto* values = order.data<int64_t>();
  for (int64_t i = 0; i < order.numel(); ++i) {  // Fisher and Yates's shuffle: i takes the place that it drew
    const int64_t place = values[i];
    values[i] = values[place];
    values[place] = i;
  }
  copy(out, order);
  return out;
}

}  // namespace slim::cpu
