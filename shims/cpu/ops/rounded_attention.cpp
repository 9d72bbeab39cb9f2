// Attention at a precision, as two linear layers. A head's keys and values are rounded into panels as weights are, and
// a block of queries meets all its keys before the softmax, which writes the rounded rows of the second product.
//
// Values are bfloat16. Keys are too, unless every query sees every key: then they can be int8, less their mean, which
// changes no probability. So a key that is hidden from a query has no part in that query's result.
#include <cmath>

#include "cpu/gemm/compact.h"
#include "cpu/gemm/gemm.h"
#include "cpu/ops/attention.h"
#include "cpu/ops/ops.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

constexpr int64_t kBlockQueries = 24;
constexpr int64_t kRunQueries = 6;  // of a softmax, between two prefetches
constexpr int64_t kAheadRows = 4;   // for each query: its result, and one of each operand
constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kStart = 0;

// Rounded rows, and the tile that reads them.
class RoundedRows {
 public:
  explicit RoundedRows(const CompactWeight& right)
      : stride_(rounded_row_bytes(right)), memory_(kBlockQueries * stride_) {
    std::ranges::generate(starts_, [&, index = 0]() mutable { return row(index++); });
  }
  std::byte* row(int64_t index) const { return memory_.data() + index * stride_; }
  int64_t stride() const { return stride_; }
  RowScale* scales() { return scales_.data(); }
  Tile tile(int64_t steps, Matrix results) const {
    Tile t{};
    t.a = starts_.data();
    t.offsets = &kStart;
    t.segments = 1;
    t.steps = steps;
    t.c = results.data;
    t.c_stride = results.stride;
    t.scales = scales_.data();
    return t;
  }

 private:
  int64_t stride_;
  Scratch memory_;
  std::array<const std::byte*, kBlockQueries> starts_;
  std::array<RowScale, kBlockQueries> scales_;
};

// A weight that lasts for one call.
struct Panels : CompactWeight {
  Scratch memory{nbytes()};

  explicit Panels(const CompactWeight& form) : CompactWeight(form) {
    data = Storage::wrap(memory.data(), nbytes(), kCpu);
  }
};

// One thread's buffers and loops.
class Worker {
 public:
  Worker(const AttentionProblem& p, CompactFormat key_format, int64_t keys)
      : p_(p),
        depth_(p.key.size(3)),
        keys_({key_format, depth_, keys}),
        values_({CompactFormat::BFloat16, keys, depth_}),
        spare_(std::max(keys_.padded_depth(), values_.padded_depth()) * kBlockGroupBytes + kRoundingSpareBytes),
        scores_stride_(values_.padded_depth() * kFloat + kCacheLine),
        scores_(kBlockQueries * scores_stride_),
        rows_((kBlockQueries + 1) * depth_ * kFloat),
        factors_(keys, static_cast<float>(p.scale)) {}

  void select_head(int64_t batch, int64_t head) {
    batch_ = batch;
    head_ = head;
    const int64_t key_head = head / (p_.query.size(1) / p_.key.size(1));
    if (const int64_t index = batch * p_.key.size(1) + key_head; std::exchange(selected_, index) != index) {
      pack_keys({p_.key, batch, key_head});
      const Matrix value(p_.value, batch, key_head);
      for (int64_t d = 0; d < depth_; d += kBlockColumns) {
        pack_panel(values_, value.data + d * kFloat, value.stride, kFloat, std::min(kBlockColumns, depth_ - d),
                   spare_.data(), values_.data->data() + d / kBlockColumns * values_.panel_bytes());
      }
    }
  }

  void attend(int64_t first, int64_t count, Keys run) {
    const int64_t keys = (p_.causal ? std::min(run.end, first + count) : run.end) - run.begin;
    const Matrix query(p_.query, batch_, head_);
    const Matrix scores(scores_.data(), scores_stride_);
    first_.round_rows({query.row(first), count, query.stride, depth_}, queries_.row(0), queries_.stride(),
                      queries_.scales(), spare_.data());
    Tile t = queries_.tile(ceil_div(centred() ? keys_.padded_depth() : depth_, first_.step_depth), scores);
    aim_at(t, keys_, run.begin);
    t.factors = reinterpret_cast<const std::byte*>(factors_.data());
    if (p_.mask.defined()) {
      const Matrix mask(p_.mask, batch_, head_);
      t.addend = mask.row(first) + run.begin * kFloat;
      t.addend_stride = mask.stride;
    }
    first_.multiply(t, count, keys);

    lookahead_.plan(p_, batch_, head_, first, first + count, keys_.columns);
    std::array<float, kBlockQueries> maxima;
    std::array<float, kBlockQueries> totals;
    for (int64_t i = 0; i < count; ++i) {
      auto* row = reinterpret_cast<float*>(scores.row(i));
      std::fill(row + (p_.causal ? std::min(keys, first + i + 1) : keys), row + round_up(keys, kBlockDepth), -INFINITY);
    }
    for (int64_t i = 0; i < count; i += kRunQueries) {
      lookahead_.fetch(kRunQueries * kAheadRows * depth_ * kFloat);
      second_.exponentiate({scores.row(i), std::min(kRunQueries, count - i), scores.stride, keys}, weights_.row(i),
                           weights_.stride(), &maxima[i], &totals[i]);
    }
    const Matrix sums(rows_.data(), depth_ * kFloat);
    t = weights_.tile(ceil_div(keys, second_.step_depth), sums);
    aim_at(t, values_, 0, run.begin);
    second_.multiply(t, count, depth_);

    std::array<float, kBlockQueries> with_mean{};
    if (centred()) {
      floats_.dot_columns(mean(), query.row(first), query.stride, depth_, count,
                          reinterpret_cast<std::byte*>(with_mean.data()));
    }
    const Matrix out(p_.out, batch_, head_);
    const Matrix logsumexp(p_.logsumexp, batch_, head_);
    for (int64_t i = 0; i < count; ++i) {
      const bool all_masked = totals[i] == 0;
      isa().float32.widen(sums.row(i), depth_, all_masked ? 0 : 1 / totals[i], out.row(first + i));
      *reinterpret_cast<float*>(logsumexp.row(first + i)) =
          all_masked ? 0 : maxima[i] + std::log(totals[i]) + factors_[0] * with_mean[i];
    }
  }

 private:
  bool centred() const { return keys_.format == CompactFormat::Int8Rotated; }
  std::byte* mean() const { return rows_.data() + kBlockQueries * depth_ * kFloat; }

  void pack_keys(Matrix key) {
    const int64_t keys = keys_.columns;
    if (centred()) {
      std::fill_n(reinterpret_cast<float*>(scores_.data()), keys, 1 / static_cast<float>(keys));
      floats_.add_rows(scores_.data(), key.data, key.stride, keys, depth_, mean());
    }
    for (int64_t first = 0; first < keys; first += kBlockColumns) {
      const int64_t count = std::min(kBlockColumns, keys - first);
      Matrix some(key.row(first), key.stride);
      if (centred()) {
        floats_.finish(some.data, some.stride, count, depth_, {rows_.data(), depth_ * kFloat, mean(), 0, 1, -1});
        some = {rows_.data(), depth_ * kFloat};
      }
      pack_panel(keys_, some.data, kFloat, some.stride, count, spare_.data(),
                 keys_.data->data() + first / kBlockColumns * keys_.panel_bytes());
    }
  }

  const AttentionProblem& p_;
  int64_t depth_;
  Panels keys_, values_;
  const Backend& floats_ = *backends().float32;
  const CompactBackend& first_ = compact_backend(keys_.format);
  const CompactBackend& second_ = compact_backend(values_.format);
  RoundedRows queries_{keys_}, weights_{values_};
  Lookahead lookahead_;
  Scratch spare_;
  int64_t scores_stride_;
  Scratch scores_, rows_;
  std::vector<float> factors_;
  int64_t selected_ = -1, batch_ = 0, head_ = 0;
};

}  // namespace

bool attend_rounded(const AttentionProblem& p, Precision precision) {
  constexpr int64_t kLeast = 32;  // queries that repay rounding the keys and values, and the reverse
  const int64_t queries = p.query.size(2);
  const bool pairs = backends().bfloat16_pairs != nullptr;
  // The rotation pads a head to a whole run.
  const bool bytes = precision > Precision::BFloat16 && !p.causal && !p.mask.defined() &&
                     2 * p.key.size(3) > round_up(p.key.size(3), kRotated);
  if (precision == Precision::Exported || p.query.dtype() != DType::Float32 || !(pairs || bytes) ||
      std::min(queries, p.key.size(2)) < kLeast) {
    return false;
  }
  const VisibleKeys<float> visible(p, kBlockQueries);
  const int64_t heads = p.query.size(1);
  const int64_t blocks = ceil_div(queries, kBlockQueries);
  const int threads = threads_for(static_cast<double>(p.query.numel()) * static_cast<double>(visible.end()) * 4);
  Tasks tasks(p.query.size(0) * heads * blocks, threads);
  parallel(threads, [&](int thread, int team) {
    const WithoutSubnormals mode(true);
    Worker worker(p, bytes ? CompactFormat::Int8Rotated : CompactFormat::BFloat16, visible.end());
    tasks.run(thread, team, [&](int64_t task) {
      const int64_t block = p.causal ? in_turns(task % blocks, blocks) : task % blocks;
      const int64_t first = block * kBlockQueries;
      worker.select_head(task / blocks / heads, task / blocks % heads);
      worker.attend(first, std::min(kBlockQueries, queries - first),
                    visible.of(task / blocks / heads, task / blocks % heads, block));
    });
  });
  return true;
}

}  // namespace slim::cpu
