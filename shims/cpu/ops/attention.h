// What exact attention and attention at a precision share.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {

inline constexpr int64_t kBlockKeys = 96;

// The operands with dense rows; the mask and logsumexp are in the dtype of sums.
struct AttentionProblem {
  SlimTensor query, key, value, mask, out, logsumexp;
  bool causal;
  double scale;
};

// One head's [sequence, depth] matrix.
struct Matrix {
  std::byte* data = nullptr;
  int64_t stride = 0;

  Matrix() = default;
  Matrix(std::byte* first, int64_t row_bytes) : data(first), stride(row_bytes) {}
  Matrix(const SlimTensor& tensor, int64_t batch, int64_t head)
      : data(tensor.bytes() + batch * byte_stride(tensor, 0) + head * byte_stride(tensor, 1)),
        stride(byte_stride(tensor, 2)) {}
  std::byte* row(int64_t index) const { return data + index * stride; }
};

struct Keys {
  int64_t begin, end;
};

// For each block of `height` queries, the run of keys outside which the mask hides all. A cache that is mostly
// empty then costs what its filled part does.
template <class S>
class VisibleKeys {
 public:
  VisibleKeys(const AttentionProblem& p, int64_t height) : all_{0, p.key.size(2)} {
    if (!p.mask.defined()) {
      return;
    }
    const auto distinct = [&](int64_t dim) { return p.mask.stride(dim) == 0 ? 1 : p.mask.size(dim); };
    batches_ = distinct(0);
    heads_ = distinct(1);
    blocks_ = ceil_div(distinct(2), height);
    runs_.resize(batches_ * heads_ * blocks_);
    constexpr int64_t kGrain = 1 << 17;
    parallel_for(std::ssize(runs_), kGrain / (height * all_.end), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Matrix mask(p.mask, i / blocks_ / heads_, i / blocks_ % heads_);
        Keys run{all_.end, 1};
        for (int64_t query = i % blocks_ * height; query < std::min((i % blocks_ + 1) * height, distinct(2)); ++query) {
          const Keys row = of_row(reinterpret_cast<const S*>(mask.row(query)));
          run = {std::min(run.begin, row.begin), std::max(run.end, row.end)};
        }
        // Whole blocks and vectors, so that the sums are those over all keys, to the last bit.
        runs_[i] = {p.causal || run.begin >= run.end ? 0 : run.begin / kBlockKeys * kBlockKeys,
                    std::min(round_up(run.end, kStride), all_.end)};
      }
    });
    all_.end = std::ranges::max(runs_, {}, &Keys::end).end;
  }

  int64_t end() const { return all_.end; }
  Keys of(int64_t batch, int64_t head, int64_t block) const {
    return runs_.empty() ? all_ : runs_[(batch % batches_ * heads_ + head % heads_) * blocks_ + block % blocks_];
  }

 private:
  static constexpr int64_t kStride = 16;
  static constexpr S kHidden = std::numeric_limits<S>::lowest() / 2;  // its exponential is 0 beside any other's

  static bool hides_stride(const S* mask) {
    int hidden = 0;
    for (int64_t i = 0; i < kStride; ++i) {
      hidden += mask[i] < kHidden ? 1 : 0;
    }
    return hidden == kStride;
  }

  Keys of_row(const S* mask) const {
    Keys run = all_;
    while (run.end >= kStride && hides_stride(mask + run.end - kStride)) {
      run.end -= kStride;
    }
    while (run.begin + kStride <= run.end && hides_stride(mask + run.begin)) {
      run.begin += kStride;
    }
    while (run.begin < run.end && mask[run.begin] < kHidden) {
      ++run.begin;
    }
    if (run.begin < run.end) {
      return run;
    }
    // Where all are hidden, those with a finite mask share the attention.
    return std::all_of(mask, mask + all_.end, [](S value) { return std::isinf(value); }) ? Keys{all_.end, 0} : all_;
  }

  Keys all_;
  int64_t batches_ = 1, heads_ = 1, blocks_ = 1;
  std::vector<Keys> runs_;
};

// Causal blocks cost more the later they are, so early and late ones take turns.
inline int64_t in_turns(int64_t turn, int64_t blocks) { return turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2; }

// Attends with rounded operands, if that is faster at this precision, for these sizes and on this processor. Returns
// whether it did.
bool attend_rounded(const AttentionProblem& p, Precision precision);

// While it lives, this thread's attention has that precision. Outside of one, it has that of its keys, if they are a
// weight.
class AttentionPrecision {
 public:
  explicit AttentionPrecision(Precision precision) : outer_(std::exchange(current, precision)) {}
  ~AttentionPrecision() { current = outer_; }
  AttentionPrecision(const AttentionPrecision&) = delete;
  AttentionPrecision& operator=(const AttentionPrecision&) = delete;

  static Precision for_keys(const SlimTensor& key) {
    return current.value_or(is_constant(key) ? copies_of(key).precision() : Precision::Exported);
  }

 private:
  static constinit inline thread_local std::optional<Precision> current;
  std::optional<Precision> outer_;
};

}  // namespace slim::cpu
