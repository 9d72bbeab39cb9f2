// What the float, rounded and quantized convolutions share.
#pragma once

#include <optional>

#include "core/compact.h"
#include "core/ops/convolution.h"
#include "cpu/gemm/gemm.h"
#include "cpu/ops/ops.h"

namespace slim::cpu {

inline constexpr int64_t kSpace = 3;  // fewer dimensions of space are given leading ones of size 1

struct RoundedFilters {
  CompactWeight weight;
  SlimTensor factors;  // undefined, or one for each output channel
};

struct ConvolutionProblem {
  // Along one dimension, tap t of output o reads the input at origin + o * step + t * dilation.
  struct Axis {
    int64_t origin = 0, step = 1, dilation = 1;
  };

  SlimTensor input, out;  // [batch, depth, height, width, channels]
  SlimTensor weight;      // [groups, out channels of a group, depth, height, width, channels of a group]
  SlimTensor bias;        // may be undefined
  std::array<Axis, kSpace> axes;
  Fusion fusion;
  std::optional<RoundedFilters> rounded = {};  // if it has them, only the sizes of `weight` count

  int64_t taps(int64_t axis) const { return weight.size(axis + 2); }
  const std::byte* bias_bytes() const { return bias.defined() ? bias.bytes() : nullptr; }
};

using Multiply = std::function<void(const GemmRows&, const GemmColumns&)>;

// Calls `multiply` with the operands of a product whose rows are op's output pixels, and whose batches are its groups.
// `input` stands for op's, in Backend::lhs_dtype; with one group it may have more channels, whose weights are 0.
// Each byte of its padding is `padding`.
void as_product(const Backend& backend, const ops::Convolution& op, const SlimTensor& input, std::byte padding,
                const Multiply& multiply);

// Those of a weight that is held at a precision, if this convolution can use them.
std::optional<RoundedFilters> rounded_filters(const ops::Convolution& op);
// For a `p.out` that is contiguous.
void convolve_rounded(ConvolutionProblem p);

void convolve(const ConvolutionProblem& p);

// Dense lines of images, which are numbered through the batch. Line i is the ((i - first) % count)-th at `data`.
struct Lines {
  const std::byte* data;
  int64_t first, count;
};

// Writes `count` lines of one image's result to `out`, on the calling thread. Only a depthwise layer's input wraps.
using ByLines = std::function<void(const Lines& input, int64_t first, int64_t count, std::byte* out)>;

// For a problem in two dimensions of float32, which is depthwise or has one group. It outlives the result, which takes
// at most that many lines at once.
ByLines by_lines(const ConvolutionProblem& p, int64_t most_lines);
ByLines rounded_by_lines(const ConvolutionProblem& p, int64_t most_lines);

// As convolve(), together with those that were put off. With `may_wait` it can be put off too.
void convolve_in_chain(ConvolutionProblem p, bool may_wait);
// Runs those that were put off.
void end_chain();

}  // namespace slim::cpu
