// Attention with an online softmax, computed transposed: a panel of queries lies across the vector lanes.
// Keys and values are then the unpacked side of both products, the softmax needs no sums across lanes, and its
// exponentials are already packed for the second product. A block of scores stays in the level 1 cache.
// With too few queries to fill the lanes, each takes two vector-matrix products instead.
#include "cpu/ops/attention.h"

#include <cmath>
#include <limits>
#include <vector>

#include "core/pages.h"
#include "cpu/gemm/gemm.h"
#include "cpu/model_call.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/ops.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

using Problem = AttentionProblem;

// One thread's buffers and loops. S is the type of sums.
template <class S>
class Worker {
 public:
  Worker(const Problem& p, int64_t keys, bool by_row)
      : p_(p),
        elements_(kernels_for(p.query.dtype())),
        sums_(kernels_for(kDTypeOf<S>)),
        keys_(keys),
        depth_(p.key.size(3)),
        // Keys that are read many times are gathered: strided rows would crowd into a part of the cache's sets.
        gather_(!by_row && (p.query.dtype() != kDTypeOf<S> || p.query.size(2) > sums_.lanes)) {
    const int64_t panel = tiles_.panel;
    const int64_t block = round_up(depth_, panel) * (by_row ? 1 : panel);
    const int64_t scores = by_row ? round_up(keys_, panel) : kBlockKeys * panel;
    const int64_t gathered = gather_ ? 2 * keys_ * depth_ : 0;
    buffer_.emplace((3 * block + scores + 2 * panel + gathered) * kSize);
    queries_ = reinterpret_cast<S*>(buffer_->data());
    partial_ = queries_ + block;
    spare_ = partial_ + block;
    scores_ = spare_ + block;
    maximum_ = scores_ + scores;
    total_ = maximum_ + panel;
    gathered_ = total_ + panel;
    key_rows_.resize(by_row ? 0 : std::min(kBlockKeys, keys_));
    value_columns_.resize(by_row ? 0 : depth_);
  }

  void select_head(int64_t batch, int64_t head) {
    batch_ = batch;
    head_ = head;
    query_ = {p_.query, batch, head};
    out_ = {p_.out, batch, head};
    logsumexp_ = {p_.logsumexp, batch, head};
    mask_ = p_.mask.defined() ? Matrix(p_.mask, batch, head) : Matrix();
    const int64_t key_head = head / (p_.query.size(1) / p_.key.size(1));
    if (const int64_t index = batch * p_.key.size(1) + key_head; std::exchange(selected_, index) != index) {
      key_ = {p_.key, batch, key_head};
      value_ = {p_.value, batch, key_head};
      if (gather_) {
        key_ = widen(key_, 0, keys_, 1, gathered_);
        value_ = widen(value_, 0, keys_, 1, gathered_ + keys_ * depth_);
      }
      std::ranges::generate(key_rows_, [&, row = 0]() mutable { return key_.row(row++); });
      std::ranges::generate(value_columns_, [&, column = 0]() mutable { return value_.data + kSize * column++; });
    }
  }

  void attend_row(int64_t query, Keys run) {
    const int64_t keys = (p_.causal ? std::min(run.end, query + 1) : run.end) - run.begin;
    widen(query_, query, 1, p_.scale, queries_);
    by_row_.dot_columns(bytes(queries_), key_.row(run.begin), key_.stride, depth_, keys, bytes(scores_));
    if (mask_.data != nullptr) {
      sums_.finish(bytes(scores_), 0, 1, keys, {bytes(scores_), 0, mask_.row(query) + run.begin * kSize});
    }
    std::fill(scores_ + keys, scores_ + round_up(keys, tiles_.panel), kMasked);
    sums_.softmax_row(bytes(scores_), keys, bytes(maximum_), bytes(total_));
    by_row_.add_rows(bytes(scores_), value_.row(run.begin), value_.stride, keys, depth_, bytes(partial_));
    conclude(query, 1);
    elements_.finish(bytes(partial_), 0, 1, depth_, {out_.row(query), 0, nullptr, 0, total_[0]});
  }

  void attend_panel(int64_t first, int64_t count, Keys run) {
    const int64_t width = round_up(count, sums_.lanes);
    const Matrix scaled = widen(query_, first, count, p_.scale, spare_);
    tiles_.pack(scaled.data, kSize, scaled.stride, depth_, count, bytes(queries_));
    std::fill_n(maximum_, width, kMasked);
    std::fill_n(total_, width, S{});
    lookahead_.plan(p_, batch_, head_, first, first + count, keys_);

    const int64_t visible = p_.causal ? std::min(run.end, first + count) : run.end;
    for (int64_t key = run.begin; key < visible; key += kBlockKeys) {
      const int64_t keys = std::min(kBlockKeys, visible - key);
      if (mask_.data != nullptr) {
        tiles_.pack(mask_.row(first) + key * kSize, kSize, mask_.stride, keys, count, bytes(scores_));
      }
      multiply(key_rows_, key * key_.stride, kSize, keys, depth_, queries_, width, scores_, mask_.data != nullptr,
               value_.row(key));
      for (int64_t later = std::max(key, first + 1); p_.causal && later < key + keys; ++later) {
        std::fill_n(scores_ + (later - key) * width, later - first, kMasked);
      }
      sums_.softmax_columns(bytes(scores_), keys, width, bytes(maximum_), bytes(total_), bytes(partial_),
                            key > run.begin ? depth_ : 0);
      multiply(value_columns_, key * value_.stride, value_.stride, depth_, keys, scores_, width, partial_,
               key > run.begin, key_.row(key + keys < visible ? key + keys : run.begin));
    }

    conclude(first, count);
    for (int64_t d = 0; d < depth_; d += tiles_.panel) {
      const int64_t columns = std::min(tiles_.panel, depth_ - d);
      const int64_t stride = round_up(columns, sums_.lanes);
      tiles_.pack(bytes(partial_ + d * width), kSize, width * kSize, width, columns, bytes(spare_));
      for (int64_t i = 0; i < count; ++i) {
        const Epilogue normalise{out_.row(first + i) + d * elements_.item_size, 0, nullptr, 0, total_[i]};
        elements_.finish(bytes(spare_ + i * stride), 0, 1, columns, normalise);
      }
    }
  }

 private:
  static constexpr int64_t kSize = sizeof(S);
  static constexpr S kMasked = -std::numeric_limits<S>::infinity();

  static std::byte* bytes(S* values) { return reinterpret_cast<std::byte*>(values); }

  Matrix widen(Matrix from, int64_t first, int64_t count, double factor, S* to) const {
    constexpr int64_t kAhead = 8;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t at = 0; i + kAhead < count && at < depth_ * elements_.item_size; at += kCacheLine) {
        __builtin_prefetch(from.row(first + i + kAhead) + at);
      }
      elements_.widen(from.row(first + i), depth_, factor, bytes(to + i * depth_));
    }
    return {bytes(to), depth_ * kSize};
  }

  // c[rows, width] = a[rows, steps] × b[steps, width], plus c if `add`. Each row begins `start` bytes after its
  // address. Meanwhile it fetches the gathered block at `next`,
  // since long keys and values do not stay in the level 2 cache.
  void multiply(std::span<const std::byte* const> a, int64_t start, int64_t a_step, int64_t rows, int64_t steps, S* b,
                int64_t width, S* c, bool add, const std::byte* next) {
    const int64_t half = gather_ ? kBlockKeys * depth_ * kSize / 2 : 0;
    const int64_t stride = width * kSize;
    const int64_t step = gather_ ? tiles_.tile_rows * kSize / 2 : 0;
    const int64_t piece_rows = 2 * tiles_.tile_rows;
    constexpr int64_t kBytesPerStep = 64;
    for (int64_t row = 0, piece = 0; row < rows; row += piece) {
      piece = lookahead_.done() || rows - row < 2 * piece_rows ? rows - row : piece_rows;
      lookahead_.fetch(steps * kBytesPerStep * piece / piece_rows);
      std::byte* to = bytes(c + row * width);
      tiles_.multiply({&a[row], &start, 1, steps, a_step, bytes(b), to, stride, add ? to : nullptr, stride,
                       next + row / tiles_.tile_rows * steps * step, step, half, false},
                      piece, width);
    }
  }

  // Writes the queries' logsumexp, and replaces their totals with the factors that normalise them.
  void conclude(int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const bool all_masked = total_[i] == 0;
      *reinterpret_cast<S*>(logsumexp_.row(first + i)) = all_masked ? 0 : maximum_[i] + std::log(total_[i]);
      total_[i] = all_masked ? 0 : 1 / total_[i];
    }
  }

  const Problem& p_;
  const Kernels& elements_;
  const Kernels& sums_;
  const Backend& by_row_ = product_backend(p_.query.dtype());
  const Backend& tiles_ = product_backend(kDTypeOf<S>);
  int64_t keys_, depth_;
  bool gather_;
  int64_t selected_ = -1, batch_ = 0, head_ = 0;
  Lookahead lookahead_;
  Matrix query_, key_, value_, mask_, out_, logsumexp_;
  std::optional<Scratch> buffer_;
  S *queries_, *partial_, *spare_, *scores_, *maximum_, *total_, *gathered_;
  std::vector<const std::byte*> key_rows_, value_columns_;  // of the first block
};

template <class S>
void attend(const Problem& p) {
  const int64_t heads = p.query.size(1);
  const int64_t queries = p.query.size(2);
  const int64_t panel = product_backend(kDTypeOf<S>).panel;
  const bool by_row = queries <= std::min<int64_t>(kernels_for(kDTypeOf<S>).lanes / 2, 4);
  const int64_t height = by_row ? 1 : panel;
  const int64_t blocks = ceil_div(queries, height);
  const int64_t count = p.query.size(0) * heads * blocks;
  const VisibleKeys<S> visible(p, height);
  const double products = static_cast<double>(p.query.numel()) * static_cast<double>(visible.end()) * (by_row ? 8 : 4);
  constexpr int64_t kPanelCost = 40'000;  // of arranging its operands and results, in multiply-adds
  const int threads = count > 1 ? threads_for(products + static_cast<double>(by_row ? 0 : count * kPanelCost)) : 1;
  Tasks tasks(count, threads);
  parallel(threads, [&](int thread, int team) {
    Worker<S> worker(p, visible.end(), by_row);
    tasks.run(thread, team, [&](int64_t task) {
      const int64_t first = in_turns(task % blocks, blocks) * height;
      worker.select_head(task / blocks / heads, task / blocks % heads);
      const Keys run = visible.of(task / blocks / heads, task / blocks % heads, first / height);
      by_row ? worker.attend_row(first, run) : worker.attend_panel(first, std::min(height, queries - first), run);
    });
  });
}

}  // namespace

std::array<SlimTensor, 2> attention(const ops::Attention& op) {
  const DType dtype = op.query.dtype();
  const DType sum_dtype = kernels_for(dtype).sum_dtype;
  const SlimTensor out = op.empty_output();
  const SlimTensor logsumexp = op.empty_logsumexp();
  if (out.numel() == 0 || op.key.numel() == 0) {
    zero(out);
    zero(logsumexp);
    return {out, logsumexp};
  }
  const Problem p{with_dense_rows(op.query, dtype),
                  with_dense_rows(op.key, dtype),
                  with_dense_rows(op.value, dtype),
                  op.mask.defined() ? with_dense_rows(op.mask, sum_dtype) : SlimTensor(),
                  has_dense_rows(out) ? out : empty(out.sizes(), dtype),
                  logsumexp,
                  op.causal,
                  op.scale};
  // Outside a model, it has the precision of its keys, if they are a weight.
  const ModelCall* call = ModelCall::current();
  const Precision own = is_constant(op.key) ? copies_of(op.key).precision() : Precision::Exported;
  if (!attend_rounded(p, call != nullptr ? call->attention : own)) {
    sum_dtype == DType::Float64 ? attend<double>(p) : attend<float>(p);
  }
  if (!has_dense_rows(out)) {
    copy(out, p.out);
  }
  return {out, logsumexp};
}

}  // namespace slim::cpu
