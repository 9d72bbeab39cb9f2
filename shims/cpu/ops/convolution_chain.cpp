// A depthwise convolution, with the layer that feeds it or the one that it feeds, by strips of lines. What passes
// between them stays in the thread's cache, and the team is woken once. A thread keeps the lines that its next strip
// reads again, so only the few where two threads meet are worked out twice.
#include <numeric>

#include "cpu/model_call.h"
#include "cpu/ops/operands.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

using Problem = ConvolutionProblem;

bool is_depthwise(const Problem& p) { return p.weight.size(1) == 1 && p.weight.size(-1) == 1; }

bool is_pointwise(const Problem& p) {
  return p.weight.size(0) == 1 && p.taps(1) * p.taps(2) == 1 && p.input.size(2) == p.out.size(2) &&
         p.input.size(3) == p.out.size(3) && p.axes[1].origin == 0 && p.axes[2].origin == 0 && p.axes[1].step == 1 &&
         p.axes[2].step == 1;
}

// Whether it has lines of float32, and operands that nothing else changes.
bool has_lines(const Problem& p) {
  return p.out.dtype() == DType::Float32 && p.input.size(1) * p.out.size(1) * p.taps(0) == 1 &&
         p.input.is_contiguous() && p.out.is_contiguous() && p.input.numel() > 0 && p.weight.numel() > 0 &&
         is_constant(p.weight);
}

// A thread needs some lines of its own to repay those that it shares, and more of them if those are products of floats.
bool has_enough_lines(const Problem& p) {
  const bool slow = !is_depthwise(p) && !p.rounded;
  return p.out.size(0) * p.out.size(2) >= (slow ? 4 : 3) * int64_t{num_threads()};
}

// A stem can, unless it has one scale for many lines. Wider filters gain more by Winograd's method.
bool can_start(const Problem& p) {
  constexpr int64_t kStemChannels = 16;
  const bool bytes = p.rounded && p.rounded->weight.format == CompactFormat::Int8;
  const bool stem = p.weight.size(0) == 1 && p.weight.size(-1) < kStemChannels && !bytes;
  return has_lines(p) && has_enough_lines(p) && (is_depthwise(p) || is_pointwise(p) || stem);
}

bool can_follow(const Problem& before, const Problem& p) {
  const SlimTensor& result = before.out;
  const bool adds_it = p.fusion.residual >= result.bytes() && p.fusion.residual < result.bytes() + result.span_bytes();
  return p.input.bytes() == result.bytes() && p.input.sizes() == result.sizes() && has_lines(p) && !adds_it &&
         (is_depthwise(before) ? is_pointwise(p) : is_depthwise(p)) && has_enough_lines(p);
}

int64_t line_bytes(const SlimTensor& images) { return images.size(3) * images.size(4) * images.item_size(); }

class Strips {
 public:
  // `first` and `last` may be null.
  Strips(const Problem* first, const Problem& middle, const Problem* last) : middle_(middle) {
    const int64_t step = middle.axes[1].step;
    const int64_t bytes = (first != nullptr ? step * line_bytes(middle.input) : 0) + line_bytes(middle.out);
    const int64_t height = middle.out.size(2);
    constexpr int64_t kLeastStripBytes = 256 << 10;
    const int64_t fitting = std::max<int64_t>(std::max(l2_cache_size() / 4, kLeastStripBytes) / bytes, 1);
    const int64_t even = num_threads() / std::gcd<int64_t>(middle.out.size(0), num_threads());
    parts_ = std::min(round_up(ceil_div(height, fitting), even), height);
    most_lines_ = ceil_div(height, parts_);
    kept_lines_ = (most_lines_ - 1) * step + reach() + 1;
    if (first != nullptr) {
      first_ = by_lines(*first, kept_lines_);
    }
    depthwise_ = by_lines(middle, most_lines_);
    if (last != nullptr) {
      last_ = by_lines(*last, most_lines_);
    }
  }

  // `source` is the first layer's input.
  void run(const SlimTensor& source, const SlimTensor& out, int threads) const {
    const Lines whole{source.bytes(), 0, source.size(0) * source.size(2)};
    Tasks tasks(middle_.out.size(0) * parts_, threads);
    parallel(threads, [&](int thread, int team) {
      const Scratch before(first_ ? kept_lines_ * line_bytes(middle_.input) : 0);
      const Scratch after(last_ ? most_lines_ * line_bytes(middle_.out) : 0);
      Lines kept{before.data(), 0, kept_lines_};
      int64_t end = 0;  // of the lines that are kept
      int64_t next = -1;
      tasks.run(thread, team, [&](int64_t task) {
        const int64_t image = task / parts_;
        const int64_t top = middle_.out.size(2) * (task % parts_) / parts_;
        const int64_t count = middle_.out.size(2) * (task % parts_ + 1) / parts_ - top;
        if (first_) {
          const int64_t begin = input_line(image, top, 0);
          if (std::exchange(next, task + 1) != task || end <= begin) {
            kept.first = end = begin;
          }
          for (const int64_t needed = input_line(image, top + count - 1, reach() + 1); end < needed;) {
            const int64_t at = (end - kept.first) % kept_lines_;
            const int64_t some = std::min(needed - end, kept_lines_ - at);
            first_(whole, end, some, before.data() + at * line_bytes(middle_.input));
            end += some;
          }
        }
        const int64_t line = image * middle_.out.size(2) + top;
        std::byte* results = out.bytes() + line * line_bytes(out);
        depthwise_(first_ ? kept : whole, line, count, last_ ? after.data() : results);
        if (last_) {
          last_({after.data(), line, count}, line, count, results);
        }
      });
    });
  }

 private:
  int64_t reach() const { return (middle_.taps(1) - 1) * middle_.axes[1].dilation; }

  // The one that is `offset` below the first which an output's line reads, within its image.
  int64_t input_line(int64_t image, int64_t line, int64_t offset) const {
    const int64_t height = middle_.input.size(2);
    return image * height +
           std::clamp<int64_t>(middle_.axes[1].origin + line * middle_.axes[1].step + offset, 0, height);
  }

  const Problem& middle_;
  int64_t parts_, most_lines_, kept_lines_;
  ByLines first_, depthwise_, last_;
};

// It writes only the last one's result.
void run_chain(const std::vector<Problem>& chain) {
  if (chain.size() == 1) {
    convolve(chain[0]);
    return;
  }
  const size_t middle = is_depthwise(chain[0]) ? 0 : 1;
  const Strips strips(middle > 0 ? chain.data() : nullptr, chain[middle],
                      middle + 1 < chain.size() ? &chain.back() : nullptr);
  double products = 0;
  for (const Problem& p : chain) {
    constexpr int64_t kResultCost = 16;  // in multiply-adds
    const int64_t depth = p.weight.numel() / p.out.size(4);
    products += static_cast<double>(p.out.numel()) * static_cast<double>(depth + kResultCost);
  }
  // A residual block adds its result into its input, of which other threads still need some lines.
  const SlimTensor& out = chain.back().out;
  const bool apart = !may_overlap(out, chain[0].input);
  const SlimTensor result = apart ? out : empty(out.sizes(), out.dtype());
  strips.run(chain[0].input, result, threads_for(products));
  if (!apart && out.storage()->owns_data() && out.storage()->nbytes() == result.storage()->nbytes()) {
    out.storage()->trade_memory(*result.storage());
  } else if (!apart) {
    copy(out, result);
  }
}

}  // namespace

void end_chain() {
  if (ModelCall* call = ModelCall::current(); call != nullptr && !call->chain.empty()) {
    run_chain(std::exchange(call->chain, {}));
  }
}

void convolve_in_chain(ConvolutionProblem p, bool may_wait) {
  ModelCall* call = ModelCall::current();
  const bool follows = call != nullptr && !call->chain.empty() && can_follow(call->chain.back(), p);
  if (!follows) {
    end_chain();
  }
  if (!follows && (call == nullptr || !call->may_wait || !may_wait || !can_start(p))) {
    convolve(p);
    return;
  }
  const bool waits = may_wait && (!follows || is_depthwise(p));
  if (waits) {
    p.bias = p.bias.defined() ? clone(p.bias) : p.bias;  // generated code writes the next layer's over it
    // A result that has another owner would be copied. The model keeps it until its reader has been called.
    p.out = from_blob(p.out.bytes(), p.out.sizes(), p.out.strides(), 0, p.out.dtype(), kCpu);
  }
  call->chain.reserve(3);
  call->chain.push_back(std::move(p));
  if (!waits) {
    end_chain();
  }
}

}  // namespace slim::cpu
