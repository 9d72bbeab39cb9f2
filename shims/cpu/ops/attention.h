// What exact attention and attention at a precision share.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/kernels.h"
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

// Rows that will be needed soon, fetched a few at a time between pieces of arithmetic. A head's rows are short and far
// apart, so the processor does not fetch them ahead by itself.
class Lookahead {
 public:
  // Plans to fetch these queries' results, and the same part of the next head's operands.
  void plan(const AttentionProblem& p, int64_t batch, int64_t head, int64_t first, int64_t end, int64_t keys) {
    const int64_t heads = p.query.size(1);
    const int64_t queries = p.query.size(2);
    const int64_t next = std::min(batch * heads + head + 1, p.query.size(0) * heads - 1);
    const auto run = [&](Matrix matrix, int64_t from, int64_t to) {
      return Run{{matrix.row(from), matrix.stride}, to - from};
    };
    const auto of_keys = [&](const SlimTensor& tensor) {
      return run({tensor, next / heads, next % heads / (heads / p.key.size(1))}, keys * first / queries,
                 keys * end / queries);
    };
    runs_ = {run({p.out, batch, head}, first, end), run({p.query, next / heads, next % heads}, first, end),
             of_keys(p.key), of_keys(p.value)};
    row_bytes_ = p.query.size(3) * p.query.item_size();
    next_ = 0;
  }

  bool done() const { return next_ == runs_.size(); }

  void fetch(int64_t nbytes) {
    while (nbytes > 0 && !done()) {
      Run& run = runs_[next_];
      for (; nbytes > 0 && run.count > 0; nbytes -= row_bytes_, --run.count, run.rows.data += run.rows.stride) {
        for (int64_t at = 0; at < row_bytes_; at += kCacheLine) {
          __builtin_prefetch(run.rows.data + at, 0, 2);
        }
      }
      next_ += run.count <= 0 ? 1 : 0;
    }
  }

 private:
  struct Run {
    Matrix rows;
    int64_t count = 0;
  };
  std::array<Run, 4> runs_;
  size_t next_ = runs_.size();
  int64_t row_bytes_ = 0;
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

}  // namespace slim::cpu
