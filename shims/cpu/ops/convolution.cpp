// Convolution as a matrix product whose rows, the output pixels, are read in place from a padded channels-last
// input. Nothing is unfolded. A transposed convolution is one such product for each phase of its stride.
#include "cpu/ops/convolution.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "core/blocked.h"
#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/gemm/winograd.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/ops.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGrainBytes = 1 << 15;

using Problem = ConvolutionProblem;
using Axis = Problem::Axis;

// [a, b, space...] as [a, depth, height, width, b].
SlimTensor as_volume(const SlimTensor& tensor) {
  Dims sizes{tensor.size(0), 1, 1, 1, tensor.size(1)};
  Dims strides{tensor.stride(0), 0, 0, 0, tensor.stride(1)};
  for (int64_t back = 1; back <= tensor.dim() - 2; ++back) {
    sizes[kSpace + 1 - back] = tensor.size(-back);
    strides[kSpace + 1 - back] = tensor.stride(-back);
  }
  return reinterpret(tensor, sizes, strides, 0);
}

// Splits the first dimension into [groups, the rest].
SlimTensor in_groups(const SlimTensor& weight, int64_t groups) {
  Dims sizes = weight.sizes();
  Dims strides = weight.strides();
  sizes[0] /= groups;
  strides.insert(0, sizes[0] * strides[0]);
  sizes.insert(0, groups);
  return reinterpret(weight, sizes, strides, 0);
}

// The input, contiguous and in `dtype`, with bytes of `fill` wherever a tap falls outside it. Moves the origins to
// match.
SlimTensor padded_input(Problem& p, DType dtype, int fill = 0) {
  const SlimTensor& input = p.input;
  Dims sizes = input.sizes();
  std::array<int64_t, kSpace> before{};
  for (int64_t d = 0; d < kSpace; ++d) {
    Axis& axis = p.axes[d];
    const int64_t reach = (p.taps(d) - 1) * axis.dilation;
    const int64_t last = axis.origin + (p.out.size(d + 1) - 1) * axis.step + std::max<int64_t>(reach, 0);
    before[d] = std::max<int64_t>(-axis.origin - std::min<int64_t>(reach, 0), 0);
    sizes[d + 1] = before[d] + std::max(last + 1, input.size(d + 1));
    axis.origin += before[d];
  }
  const bool ready = input.dtype() == dtype && input.is_contiguous();
  if (ready && sizes == input.sizes()) {
    return reinterpret(input, sizes, contiguous_strides(sizes), 0);
  }
  SlimTensor padded = empty(sizes, dtype);
  const int64_t line_bytes = byte_stride(padded, 2);
  const int64_t left = before[2] * byte_stride(padded, 3);
  const int64_t middle = input.size(3) * byte_stride(padded, 3);
  parallel_for(sizes[0] * sizes[1] * sizes[2], kGrainBytes / line_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      std::byte* to = padded.bytes() + line * line_bytes;
      const int64_t y = line % sizes[2] - before[1];
      const int64_t z = line / sizes[2] % sizes[1] - before[0];
      if (y < 0 || y >= input.size(2) || z < 0 || z >= input.size(1)) {
        std::memset(to, fill, line_bytes);
        continue;
      }
      std::memset(to, fill, left);
      std::memset(to + left + middle, fill, line_bytes - left - middle);
      if (ready) {
        const int64_t image = line / sizes[2] / sizes[1];
        std::memcpy(to + left, input.bytes() + ((image * input.size(1) + z) * input.size(2) + y) * middle, middle);
      }
    }
  });
  if (!ready) {
    const int64_t inside = before[0] * padded.stride(1) + before[1] * padded.stride(2) + before[2] * padded.stride(3);
    copy(reinterpret(padded, input.sizes(), padded.strides(), inside), input);
  }
  return padded;
}

// Where the output pixels and their taps lie in the padded input, in bytes.
struct Window {
  Dims sizes, strides;  // of [batch, depth, height, width]
  std::vector<int64_t> taps;

  // With `whole_lines`, only the first tap of each line of the kernel is listed.
  Window(const Problem& p, const SlimTensor& padded, bool whole_lines)
      : sizes{p.out.size(0)}, strides{byte_stride(padded, 0)} {
    for (int64_t d = 0; d < kSpace; ++d) {
      sizes.push_back(p.out.size(d + 1));
      strides.push_back(p.axes[d].step * byte_stride(padded, d + 1));
    }
    const auto offset = [&](int64_t d, int64_t tap) {
      return (p.axes[d].origin + tap * p.axes[d].dilation) * byte_stride(padded, d + 1);
    };
    const int64_t across = whole_lines ? 1 : p.taps(2);
    taps.resize(p.taps(0) * p.taps(1) * across);
    for (int64_t i = 0; i < std::ssize(taps); ++i) {
      taps[i] = offset(0, i / across / p.taps(1)) + offset(1, i / across % p.taps(1)) + offset(2, i % across);
    }
  }
};

// Has `compute` write a contiguous result, and brings it to `out`.
template <class Compute>
void through_contiguous(const SlimTensor& out, const Compute& compute, bool keep_out_readable = false) {
  if (out.is_contiguous() && !keep_out_readable) {
    compute(out);
    return;
  }
  const SlimTensor result = empty(out.sizes(), out.dtype());
  compute(result);
  copy(out, result);
}

// One line of a depthwise convolution's output: at once if there is a loop for it, or else in runs of pixels whose taps
// fall inside the input alike.
void depthwise_line(const Problem& p, const Lines& input, int64_t line, std::byte* out, bool far,
                    std::vector<DepthwiseRow::Tap>& taps) {
  const Kernels& kernels = kernels_for(p.input.dtype());
  const int64_t width = p.out.size(3);
  const int64_t channels = p.out.size(-1);
  const int64_t group = p.weight.size(-1);
  const int64_t pixel_bytes = channels * kernels.item_size;
  const int64_t image = line / p.out.size(2) / p.out.size(1);
  std::array<int64_t, kSpace> pixel{line / p.out.size(2) % p.out.size(1), line % p.out.size(2), 0};
  const auto source = [&](int64_t d, int64_t tap) {
    return p.axes[d].origin + pixel[d] * p.axes[d].step + tap * p.axes[d].dilation;
  };
  const auto inside = [&](int64_t d, int64_t tap) {
    return source(d, tap) >= 0 && source(d, tap) < p.input.size(d + 1);
  };
  // Lists the taps that `take` accepts in each line of the filter, with the index of their input in its line.
  const auto list_taps = [&](const auto& take) {
    taps.clear();
    for (int64_t z = 0; z < p.taps(0); ++z) {
      for (int64_t y = 0; y < p.taps(1); ++y) {
        const int64_t row = (image * p.input.size(1) + source(0, z)) * p.input.size(2) + source(1, y);
        if (!inside(0, z) || !inside(1, y)) {
          continue;
        }
        const std::byte* start = input.data + (row - input.first) % input.count * p.input.size(3) * pixel_bytes;
        for (int64_t x = 0; x < p.taps(2); ++x) {
          if (const std::optional<int64_t> index = take(x)) {
            const int64_t tap = (z * p.taps(1) + y) * p.taps(2) + x;
            taps.push_back(
                {start + *index * pixel_bytes, p.weight.bytes() + tap * group * channels * kernels.sum_size});
          }
        }
      }
    }
  };
  const auto row_of = [&](int64_t pixels) {
    const int64_t offset = (line * width + pixel[2]) * pixel_bytes;
    return DepthwiseRow{taps.data(),
                        std::ssize(taps),
                        pixels,
                        p.axes[2].step * pixel_bytes,
                        channels,
                        group,
                        p.bias_bytes(),
                        out + pixel[2] * pixel_bytes,
                        advanced(p.fusion, offset)};
  };
  const auto [origin, step, dilation] = p.axes[2];
  const int64_t half = p.taps(2) / 2;
  if (p.input.dtype() == DType::Float32 && group == 1 && p.fusion.residual == nullptr && dilation == 1 && origin <= 0 &&
      -origin <= half && origin + (width - 1) * step + half < p.input.size(3)) {
    list_taps([](int64_t x) { return x == 0 ? std::optional<int64_t>(0) : std::nullopt; });
    if (isa().depthwise_line({row_of(width), p.taps(2), step, -origin, p.input.size(3), far})) {
      return;
    }
  }
  while (pixel[2] < width) {
    int64_t run = 1;
    if (const int64_t last = p.taps(2) - 1; inside(2, 0) && inside(2, last)) {
      const int64_t room = p.input.size(3) - std::max(source(2, 0), source(2, last));
      run = std::min(ceil_div(room, p.axes[2].step), width - pixel[2]);
    }
    list_taps([&](int64_t x) { return inside(2, x) ? std::optional(source(2, x)) : std::nullopt; });
    kernels.depthwise(row_of(run));
    pixel[2] += run;
  }
}

// The weight as [taps, channels of a group, out channels] of Sum.
SlimTensor depthwise_weight(const SlimTensor& weight) {
  const Dims strides = strides_in_order(weight.sizes(), Dims{2, 3, 4, 5, 0, 1});
  return kept_copy(weight, strides, kernels_for(weight.dtype()).sum_dtype);
}

bool suits_depthwise(const Problem& p) {
  const int64_t group = p.weight.size(-1);
  const int64_t lanes = kernels_for(p.input.dtype()).lanes;
  return p.weight.size(1) == group && (group == 1 || (group < lanes && lanes % group == 0 && p.out.size(-1) >= lanes));
}

// Groups narrower than a vector leave a matrix product little to share, so vectors run across the groups.
// Its time goes to memory, so the input is not padded.
void convolve_depthwise(Problem p) {
  p.weight = depthwise_weight(p.weight);
  p.input = contiguous(p.input);
  const Lines input{p.input.bytes(), 0, p.input.size(0) * p.input.size(1) * p.input.size(2)};
  const int64_t line_size = p.out.size(3) * p.out.size(4);
  through_contiguous(
      p.out,
      [&](const SlimTensor& out) {
        parallel_for(p.out.numel() / line_size, kGrainBytes / (line_size * p.out.item_size()),
                     [&](int64_t begin, int64_t end) {
                       const WithoutSubnormals mode(true);
                       std::vector<DepthwiseRow::Tap> taps;
                       for (int64_t line = begin; line < end; ++line) {
                         depthwise_line(p, input, line, out.bytes() + line * line_size * out.item_size(), true, taps);
                       }
                     });
      },
      p.fusion.residual == p.out.bytes());
}

// The weight as a product's right operand, [groups, taps and channels, out channels of a group].
class WeightMatrices {
 public:
  // Zeros make up the weights for any `channels` beyond its own.
  WeightMatrices(const Backend& backend, const SlimTensor& weight, int64_t channels) {
    const int64_t groups = weight.size(0);
    const int64_t columns = weight.size(1);
    const int64_t depth = weight.numel() / (groups * columns * weight.size(-1)) * channels;
    const auto arrange = [&](int64_t first, int64_t count) {
      SlimTensor part = narrow(weight, 1, first, count);
      if (channels != weight.size(-1)) {
        Dims sizes = part.sizes();
        sizes.back() = channels;
        const SlimTensor own = std::exchange(part, empty(sizes, weight.dtype()));
        zero(part);
        copy(narrow(part, part.dim() - 1, 0, weight.size(-1)), own);
      }
      return transpose(reshape(part, Dims{groups, count, depth}), 1, 2);
    };
    if (is_constant(weight)) {
      columns_ = GemmColumns::packed_once(backend, weight, groups, depth, columns, std::cref(arrange));
    } else {
      arranged_ = readable(arrange(0, columns));
      columns_ = GemmColumns::of(arranged_);
    }
  }
  const GemmColumns& columns() const { return columns_; }

 private:
  SlimTensor arranged_;
  GemmColumns columns_{};
};

// Neighbouring taps of a line are then neighbours in memory, and make one long segment.
bool has_whole_lines(const Problem& p) { return p.weight.size(0) == 1 && p.axes[2].dilation == 1; }

int64_t segment_length(const Problem& p) {
  return p.input.size(-1) / p.weight.size(0) * (has_whole_lines(p) ? p.taps(2) : 1);
}

// The operands of the product.
class Operands {
 public:
  Operands(const Backend& backend, Problem p, int fill)
      : channels_(p.input.size(-1) / p.weight.size(0)),
        weight_(backend, p.weight, channels_),
        padded_(padded_input(p, backend.lhs_dtype, fill)),
        window_(p, padded_, has_whole_lines(p)),
        segment_length_(segment_length(p)) {}

  GemmRows rows() const {
    return {padded_.bytes(), channels_ * padded_.item_size(), window_.sizes, window_.strides, window_.taps,
            segment_length_};
  }
  const GemmColumns& columns() const { return weight_.columns(); }

 private:
  int64_t channels_;
  WeightMatrices weight_;
  SlimTensor padded_;
  Window window_;
  int64_t segment_length_;
};

void convolve_dense(const Problem& p) {
  const Backend& backend = product_backend(p.input.dtype(), segment_length(p) % 2 == 0);
  const Operands operands(backend, p, 0);
  const GemmRows a = operands.rows();
  const GemmColumns& b = operands.columns();
  const int64_t group_bytes = b.columns * backend.item_size;
  through_contiguous(
      p.out,
      [&](const SlimTensor& out) {
        const Epilogue epilogue{out.bytes(), b.batches * group_bytes, p.bias_bytes(), 0, 1, 1, p.fusion};
        convolve_rows(backend, a, b, {epilogue, group_bytes, group_bytes});
      },
      p.fusion.residual == p.out.bytes() && suits_winograd(backend, a, b));
}

// A phase of a transposed convolution that no tap reaches.
void fill_with_bias(const Problem& p) {
  const Kernels& kernels = kernels_for(p.out.dtype());
  const SlimTensor zeros = empty({p.out.size(-1)}, kernels.sum_dtype);
  zero(zeros);
  const SlimTensor pixel = empty(zeros.sizes(), p.out.dtype());
  kernels.finish(zeros.bytes(), 0, 1, pixel.numel(), {pixel.bytes(), 0, p.bias_bytes(), 0, 1, 1, p.fusion});
  copy(p.out, pixel);
}

// Every `step`-th element of `dim`, from `first`.
SlimTensor every(const SlimTensor& tensor, int64_t dim, int64_t first, int64_t step) {
  Dims sizes = tensor.sizes();
  Dims strides = tensor.strides();
  sizes[dim] = first < sizes[dim] ? ceil_div(sizes[dim] - first, step) : 0;
  strides[dim] *= step;
  return reinterpret(tensor, sizes, strides, sizes[dim] > 0 ? first * tensor.stride(dim) : 0);
}

// From dimension d on, p's axes have the transposed meaning: input i adds to output origin + i * step + t * dilation.
// The outputs of one phase of the step meet evenly spaced taps, as an ordinary convolution that runs backwards.
void convolve_phases(const Problem& p, int64_t d) {
  if (d == kSpace) {
    convolve(p);
    return;
  }
  const auto [origin, step, dilation] = p.axes[d];
  const int64_t common = std::gcd(step, dilation);
  for (int64_t phase = 0; phase < std::min(step, p.out.size(d + 1)); ++phase) {
    int64_t tap = 0;
    while (tap < p.taps(d) && (phase - origin - tap * dilation) % step != 0) {
      ++tap;
    }
    Problem part = p;
    part.out = every(p.out, d + 1, phase, step);
    part.weight = every(p.weight, d + 2, tap, step / common);
    part.axes[d] = {(phase - origin - tap * dilation) / step, 1, -dilation / common};
    convolve_phases(part, d + 1);
  }
}

std::array<Axis, kSpace> axes_of(const ops::Convolution& op) {
  std::array<Axis, kSpace> axes;
  for (size_t d = 0; d < op.stride.size(); ++d) {
    axes[kSpace - op.stride.size() + d] = {-op.padding[d], op.stride[d], op.dilation[d]};
  }
  return axes;
}

}  // namespace

void as_product(const Backend& backend, const ops::Convolution& op, const SlimTensor& input, std::byte padding,
                const Multiply& multiply) {
  const SlimTensor sized = reinterpret(input, op.out_sizes, Dims(op.out_sizes.size()), 0);  // only its sizes count
  const Operands operands(
      backend, {as_volume(input), as_volume(sized), in_groups(as_volume(op.weight), op.groups), {}, axes_of(op), {}},
      static_cast<int>(padding));
  multiply(operands.rows(), operands.columns());
}

void convolve(const Problem& p) {
  if (p.weight.numel() == 0) {
    fill_with_bias(p);
  } else if (p.rounded) {
    through_contiguous(p.out, [&](const SlimTensor& result) {
      Problem direct = p;
      direct.out = result;
      convolve_rounded(std::move(direct));
    });
  } else if (suits_depthwise(p)) {
    convolve_depthwise(p);
  } else {
    convolve_dense(p);
  }
}

ByLines by_lines(const Problem& p, int64_t most_lines) {
  if (p.rounded) {
    return rounded_by_lines(p, most_lines);
  }
  const int64_t line_bytes = p.out.size(3) * p.out.size(4) * p.out.item_size();
  if (suits_depthwise(p)) {
    Problem arranged = p;
    arranged.weight = depthwise_weight(p.weight);
    return [p = std::move(arranged), line_bytes](const Lines& input, int64_t first, int64_t count, std::byte* out) {
      const WithoutSubnormals mode(true);
      fetch_row(p.bias_bytes(), p.out.size(4) * p.out.item_size());
      std::vector<DepthwiseRow::Tap> taps;
      taps.reserve(p.taps(1) * p.taps(2));
      for (int64_t i = 0; i < count; ++i) {
        depthwise_line(p, input, first + i, out + i * line_bytes, false, taps);
      }
    };
  }
  return [&p, line_bytes, operands = Operands(*backends().float32, p, 0)](const Lines& input, int64_t first,
                                                                          int64_t count, std::byte* out) {
    GemmRows a = operands.rows();
    // Those that were padded are read from their copy.
    a.data = a.data == p.input.bytes() ? input.data - input.first * a.strides[2] : a.data;
    a.data += first / a.sizes[2] * a.strides[0] + first % a.sizes[2] * a.strides[2];
    a.sizes[0] = 1;
    a.sizes[2] = count;
    const Epilogue epilogue{
        out, line_bytes / p.out.size(3), p.bias_bytes(), 0, 1, 1, advanced(p.fusion, first * line_bytes)};
    gemm(*backends().float32, a, operands.columns(), {epilogue, 0, 0});
  };
}

SlimTensor convolution(const ops::Convolution& op) {
  SlimTensor out = empty_strided(op.out_sizes, op.out_strides, op.input.dtype(), kCpu);
  convolution(out, op, {});
  return out;
}

void convolution(const SlimTensor& out, const ops::Convolution& op, const PostOps& post) {
  if (out.numel() == 0) {
    return;
  }
  const SlimTensor added = post.residual != nullptr ? as_volume(*post.residual) : SlimTensor();
  if (op.transposed || (added.defined() && !added.is_contiguous())) {
    end_chain();
  }
  const SlimTensor residual = added.defined() ? contiguous(added) : added;
  Problem p{as_volume(op.input),
            as_volume(out),
            in_groups(as_volume(op.weight), op.groups),
            op.bias != nullptr ? contiguous(*op.bias) : SlimTensor(),
            axes_of(op),
            {post.activation, residual.bytes(), post.residual_factor}};
  if (op.transposed) {
    p.weight = transpose(p.weight, 1, -1);
    convolve_phases(p, 0);
  } else {
    p.rounded = rounded_filters(op);
    convolve_in_chain(std::move(p), post.may_wait);
  }
}

}  // namespace slim::cpu
