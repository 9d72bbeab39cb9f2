// Both layouts are seen as [outer, depth, height, width, inner], where inner is the channels or 1.
#include "cpu/ops/pooling.h"

#include <cmath>
#include <limits>
#include <vector>

#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

using ops::Pooling;
using Window = ops::PoolingAxis::Window;
using Box = std::array<Window, 3>;
constexpr int64_t kStrip = 16;  // channels that advance together, in vectors

// One output pixel's part of the work. Offsets count elements.
struct Pixel {
  Box box;
  int64_t height, width, inner;  // of the input
  int64_t input, out;

  int64_t first() const { return (box[0].begin * height + box[1].begin) * width + box[2].begin; }

  template <class F>
  [[gnu::always_inline]] void for_each_input(const F& f) const {
    for (int64_t z = box[0].begin; z < box[0].end; z += box[0].step) {
      for (int64_t y = box[1].begin; y < box[1].end; y += box[1].step) {
        for (int64_t x = box[2].begin; x < box[2].end; x += box[2].step) {
          f((z * height + y) * width + x);
        }
      }
    }
  }
};

class Pooler {
 public:
  explicit Pooler(const Pooling& op) : op_(op) {
    const DType dtype = op.input.dtype();
    const DType wide =
        item_size(dtype) <= 4 && kind_of(dtype) == DTypeKind::Float ? DType::Float32 : widest_like(dtype);
    const Dims strides = op.strides_for(op.input.sizes());
    const bool ready = dtype == wide && same_layout(op.input.sizes(), op.input.strides(), strides);
    input_ = ready ? op.input : copy_as(op.input, strides, wide, kCpu);
    for (size_t d = 0; d < windows_.size(); ++d) {
      for (int64_t output = 0; output < op.axes[d].outputs; ++output) {
        windows_[d].push_back(op.axes[d].window(output));
      }
    }
  }

  const SlimTensor& input() const { return input_; }

  // Calls visit(pixel) for every output pixel. Each thread has its own copy of `visit`.
  template <class Visit>
  void run(const SlimTensor& out, const Visit& visit) const {
    if (out.numel() == 0) {
      return;
    }
    constexpr int64_t kGrain = 1 << 14;
    const std::vector<Window>& heights = windows_[1];
    const int64_t inner = op_.channels_last ? out.size(1) : 1;
    const int64_t lines = out.numel() / (inner * out.size(-1));
    const int64_t volume = (op_.space == 3 ? input_.size(-3) : 1) * input_.size(-2) * input_.size(-1) * inner;
    parallel_for(lines, kGrain * lines / input_.numel(), [&](int64_t begin, int64_t end) {
      Visit own = visit;
      Pixel pixel{{}, input_.size(-2), input_.size(-1), inner, 0, begin * inner * out.size(-1)};
      for (int64_t line = begin; line < end; ++line) {
        const int64_t plane = line / std::ssize(heights);
        pixel.input = plane / std::ssize(windows_[0]) * volume;
        pixel.box = {windows_[0][plane % windows_[0].size()], heights[line % heights.size()], {}};
        for (const Window& window : windows_[2]) {
          pixel.box[2] = window;
          own(pixel);
          pixel.out += inner;
        }
      }
    });
  }

 private:
  const Pooling& op_;
  SlimTensor input_;
  std::array<std::vector<Window>, 3> windows_;  // of each output, for depth, height and width
};

void largest_by_vectors(const Pooler& pooler, const SlimTensor& out, const SlimTensor& indices) {
  const Kernels& kernels = kernels_for(out.dtype());
  pooler.run(out, [&, which = std::vector<int64_t>()](const Pixel& pixel) mutable {
    which.clear();
    pixel.for_each_input([&](int64_t at) { which.push_back(at); });
    kernels.largest_rows(pooler.input().bytes() + pixel.input * kernels.sum_size, which.data(), std::ssize(which),
                         pixel.inner, pixel.first(), out.bytes() + pixel.out * kernels.sum_size,
                         indices.data<int64_t>() + pixel.out);
  });
}

void largest_one_by_one(const Pooler& pooler, const SlimTensor& out, const SlimTensor& indices) {
  dispatch_among<float, double, int64_t>(out.dtype(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T* const input = pooler.input().data<T>();
    T* const results = out.data<T>();
    auto* const positions = indices.data<int64_t>();
    pooler.run(out, [&](const Pixel& pixel) {
      for (int64_t channel = 0; channel < pixel.inner; ++channel) {
        T most = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        int64_t where = pixel.first();
        pixel.for_each_input([&](int64_t at) {
          const T value = input[pixel.input + at * pixel.inner + channel];
          const bool better = value > most || std::isnan(value);
          most = better ? value : most;
          where = better ? at : where;
        });
        results[pixel.out + channel] = most;
        positions[pixel.out + channel] = where;
      }
    });
  });
}

}  // namespace

SlimTensor average_pool(const Pooling& op) {
  const Pooler pooler(op);
  const SlimTensor out = op.empty_output(pooler.input().dtype());
  dispatch_among<float, double, int64_t>(out.dtype(), [&]<class T>() {
    const T* const input = pooler.input().data<T>();
    T* const results = out.data<T>();
    const auto strip = [&]<int64_t kCount>(const Pixel& pixel, int64_t channel) {
      std::array<T, kCount> sums{};
      pixel.for_each_input([&](int64_t at) {
        for (int64_t i = 0; i < kCount; ++i) {
          sums[i] += input[pixel.input + at * pixel.inner + channel + i];
        }
      });
      int64_t count = 1;
      for (const Window& window : pixel.box) {
        count *= op.count_padding ? window.padded_size : window.end - window.begin;
      }
      const auto by = static_cast<T>(op.divisor != 0 ? op.divisor : count);
      for (int64_t i = 0; i < kCount; ++i) {
        results[pixel.out + channel + i] = sums[i] / by;
      }
    };
    pooler.run(out, [&](const Pixel& pixel) {
      int64_t channel = 0;
      for (; channel + kStrip <= pixel.inner; channel += kStrip) {
        strip.template operator()<kStrip>(pixel, channel);
      }
      for (; channel < pixel.inner; ++channel) {
        strip.template operator()<1>(pixel, channel);
      }
    });
  });
  return to(out, op.input.dtype(), kCpu);
}

std::array<SlimTensor, 2> max_pool(const Pooling& op) {
  const DType dtype = op.input.dtype();
  const bool vectors = kind_of(dtype) == DTypeKind::Float && op.input.dim() == op.space + 2 &&
                       op.input.size(1) >= kernels_for(dtype).lanes;
  const Pooling arranged{op.input, op.space, op.axes, op.channels_last || vectors};  // which repays two copies
  const Pooler pooler(arranged);
  const SlimTensor out = arranged.empty_output(pooler.input().dtype());
  const SlimTensor indices = arranged.empty_output(DType::Int64);
  vectors ? largest_by_vectors(pooler, out, indices) : largest_one_by_one(pooler, out, indices);
  if (arranged.channels_last == op.channels_last) {
    return {to(out, dtype, kCpu), indices};
  }
  const Dims strides = op.strides_for(out.sizes());
  return {copy_as(out, strides, dtype, kCpu), copy_as(indices, strides, DType::Int64, kCpu)};
}

}  // namespace slim::cpu
