// A tile is up to six queries that read the same pages: the heads of a group, and neighbouring tokens of a prompt or of
// beams. Keys come in blocks at fixed positions, whose partial results are merged in order. So a query's result is the
// same to the last bit whatever its company, and whether one thread takes a tile's blocks or several share them.
#include "cpu/ops/paged.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "core/pages.h"
#include "cpu/ops/operands.h"
#include "cpu/paged_kernels.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

using ops::kPageTokens;
using ops::PageLayout;

const int64_t* pages_of(const PageLayout& l, int64_t token) {
  const int64_t row = l.rows[token];
  require(row >= 0 && row < l.conversations, "row ", row, " is not one of ", l.conversations, " conversations");
  return l.table + row * l.table_width;
}

void require_position(const PageLayout& l, int64_t position) {
  require(position >= 0 && position / kPageTokens < l.table_width, "position ", position, " is not within ",
          l.table_width, " pages of ", kPageTokens, " tokens");
}

std::byte* part_of(const PageLayout& l, int64_t page, int64_t head) {
  require(page >= 0 && page < l.pages, "page ", page, " is not one of the cache's ", l.pages);
  return l.layer + (page * l.page_size + head * l.head_size) * item_size(l.dtype);
}

std::byte* row_of(const SlimTensor& tensor, int64_t token, int64_t head) {
  return tensor.bytes() + token * byte_stride(tensor, 0) + head * byte_stride(tensor, 1);
}

template <class Unit>
void write_column(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t d = 0; d < count; ++d) {
    std::memcpy(to + d * kPageTokens * sizeof(Unit), from + d * sizeof(Unit), sizeof(Unit));
  }
}

class Attention {
 public:
  explicit Attention(const ops::PagedAttention& op)
      : op_(op),
        l_(op.layer.layout),
        query_(with_dense_rows(op.query, DType::Float32)),
        bias_(op.bias.defined() ? with_dense_rows(op.bias, DType::Float32) : SlimTensor()),
        sinks_(op.sinks.defined() ? contiguous_as(op.sinks, DType::Float32) : SlimTensor()),
        first_(op.first.data<int64_t>()),
        last_(op.last.data<int64_t>()),
        group_(op.query.size(1) / l_.heads),
        block_size_(kPagedQueries * (l_.value_stride + 2)) {
    for (int64_t begin = 0, end = 0; begin < l_.tokens; begin = end) {
      const int64_t* pages = pages_of(l_, begin);
      const auto shares = [&](const int64_t* other) {
        return other == pages || std::equal(pages, pages + l_.table_width, other);
      };
      for (; end < l_.tokens && shares(pages_of(l_, end)); ++end) {
        require_position(l_, last_[end]);
        require(first_[end] >= 0 && first_[end] <= last_[end], "a token sees no key from position ", first_[end],
                " to ", last_[end]);
      }
      add_tiles(pages, begin * group_, (end - begin) * group_);
    }
  }

  void run() const {
    const int threads = threads_for(products_);
    const int64_t count = std::ssize(tiles_);
    const int64_t tile_size = most_blocks_ * block_size_;
    const bool shared = most_blocks_ > 1 && threads > 1 && count < int64_t{8} * threads;
    const int64_t query_size = kPagedQueries * l_.key_depth;
    const SlimTensor memory = empty({(shared ? count : threads) * tile_size + threads * query_size}, DType::Float32);
    float* const partial = memory.data<float>() + threads * query_size;
    Tasks tasks(shared ? count * most_blocks_ : count, threads);
    parallel(threads, [&](int thread, int team) {
      float* const queries = memory.data<float>() + thread * query_size;
      tasks.run(thread, team, [&](int64_t task) {
        if (shared) {
          const int64_t block = task % most_blocks_;
          attend(tiles_[task / most_blocks_], block, block + 1, queries, partial + (task - block) * block_size_);
        } else {
          attend(tiles_[task], 0, most_blocks_, queries, partial + thread * tile_size);
          merge(tiles_[task], partial + thread * tile_size);
        }
      });
    });
    for (int64_t i = 0; shared && i < count; ++i) {
      merge(tiles_[i], partial + i * tile_size);
    }
  }

 private:
  struct Queries {
    const int64_t* pages;
    int64_t head;          // of the keys
    int64_t start, count;  // query i is of token i / group_
    int64_t begin, end;    // the keys that any of them sees
    bool cold;

    int64_t blocks() const { return ceil_div(end, kPagedBlockKeys) - begin / kPagedBlockKeys; }
  };

  void add_tiles(const int64_t* pages, int64_t start, int64_t count) {
    constexpr int64_t kReadCost = 32;  // of an element from memory, in multiply-adds
    const int64_t parts = ceil_div<int64_t>(count, kPagedQueries);
    for (int64_t head = 0; head < l_.heads; ++head) {
      for (int64_t part = 0; part < parts; ++part) {
        const int64_t from = start + count * part / parts;
        const int64_t to = start + count * (part + 1) / parts;
        const int64_t begin = *std::min_element(first_ + from / group_, first_ + (to - 1) / group_ + 1);
        const int64_t end = *std::max_element(last_ + from / group_, last_ + (to - 1) / group_ + 1) + 1;
        tiles_.push_back({pages, head, from, to - from, begin, end, part == 0});
        most_blocks_ = std::max(most_blocks_, tiles_.back().blocks());
        products_ += static_cast<double>((to - from + kReadCost) * (end - begin + kPageTokens) *
                                         (l_.key_depth + l_.value_stride));
      }
    }
  }

  int64_t token_of(const Queries& tile, int64_t q) const { return (tile.start + q) / group_; }
  int64_t head_of(const Queries& tile, int64_t q) const { return tile.head * group_ + (tile.start + q) % group_; }

  void attend(const Queries& tile, int64_t first_block, int64_t end_block, float* queries, float* partial) const {
    PagedBlock b{};
    b.queries = queries;
    b.count = tile.count;
    b.key_depth = l_.key_depth;
    b.value_stride = l_.value_stride;
    b.softcap = op_.softcap;
    b.cold = tile.cold;
    for (int64_t q = 0; q < tile.count; ++q) {
      floats_.widen(row_of(query_, token_of(tile, q), head_of(tile, q)), l_.key_depth, op_.scale,
                    reinterpret_cast<std::byte*>(queries + q * l_.key_depth));
    }
    for (int64_t block = first_block; block < std::min(end_block, tile.blocks()); ++block) {
      const int64_t boundary = (tile.begin / kPagedBlockKeys + block) * kPagedBlockKeys;
      const int64_t begin = std::max(boundary, tile.begin / kPageTokens * kPageTokens);
      const int64_t keys = std::min(boundary + kPagedBlockKeys, tile.end) - begin;
      b.page_count = ceil_div(keys, kPageTokens);
      for (int64_t i = 0; i < b.page_count; ++i) {
        b.pages[i] = part_of(l_, tile.pages[begin / kPageTokens + i], tile.head);
      }
      for (int64_t q = 0; q < tile.count; ++q) {
        const int64_t token = token_of(tile, q);
        b.begin[q] = std::clamp<int64_t>(first_[token] - begin, 0, keys);
        b.end[q] = std::clamp<int64_t>(last_[token] + 1 - begin, 0, keys);
        if (bias_.defined()) {
          b.bias[q] = reinterpret_cast<const float*>(row_of(bias_, token, head_of(tile, q))) + begin;
        }
      }
      b.out = partial + block * block_size_;
      held_.attend_pages(b);
    }
  }

  // Sums each query's blocks into its first, and stores the result.
  void merge(const Queries& tile, float* partial) const {
    const int64_t stride = l_.value_stride;
    const int64_t blocks = tile.blocks();
    const auto weight_of = [](float score, float highest) { return score == highest ? 1 : std::exp(score - highest); };
    for (int64_t q = 0; q < tile.count; ++q) {
      float* const own = partial + q * (stride + 2);
      auto* const sums = reinterpret_cast<std::byte*>(own);
      const float sink = sinks_.defined() ? sinks_.data<float>()[head_of(tile, q)] : -INFINITY;
      float highest = sink;
      for (int64_t block = 0; block < blocks; ++block) {
        highest = std::max(highest, own[block * block_size_ + stride]);
      }
      float total = sinks_.defined() ? weight_of(sink, highest) : 0;
      for (int64_t block = 0; block < blocks; ++block) {
        const float* part = own + block * block_size_;
        const float weight = weight_of(part[stride], highest);
        total += weight * part[stride + 1];
        if (block > 0 || weight != 1) {
          (block == 0 ? floats_.widen : floats_.add_row)(reinterpret_cast<const std::byte*>(part), stride, weight,
                                                         sums);
        }
      }
      results_.finish(sums, 0, 1, l_.value_depth,
                      {row_of(op_.out, token_of(tile, q), head_of(tile, q)), 0, nullptr, 0, 1 / total});
    }
  }

  const ops::PagedAttention& op_;
  const PageLayout& l_;
  const Kernels& floats_ = kernels_for(DType::Float32);
  const Kernels& held_ = kernels_for(l_.dtype);
  const Kernels& results_ = kernels_for(op_.out.dtype());
  SlimTensor query_, bias_, sinks_;
  const int64_t *first_, *last_;
  int64_t group_, block_size_;
  std::vector<Queries> tiles_;
  int64_t most_blocks_ = 1;
  double products_ = 0;
};

}  // namespace

void store_in_pages(const ops::PagedStore& op) {
  constexpr int64_t kGrain = 8;  // each element of a key goes to a line that is likely to be in memory
  const PageLayout& l = op.layer.layout;
  const SlimTensor key = with_dense_rows(op.key, DType::Float32);
  const SlimTensor value = with_dense_rows(op.value, DType::Float32);
  const Kernels& held = kernels_for(l.dtype);
  const int64_t size = held.item_size;
  parallel_for(l.tokens * l.heads, kGrain, [&](int64_t begin, int64_t end) {
    const StorageRef rounded = Storage::allocate(l.key_depth * size, kCpu);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t token = i / l.heads;
      const int64_t head = i % l.heads;
      const int64_t position = op.positions.data<int64_t>()[token];
      if (position < 0) {
        continue;
      }
      require_position(l, position);
      std::byte* const keys = part_of(l, pages_of(l, token)[position / kPageTokens], head);
      std::byte* const values = keys + (l.key_depth * kPageTokens + position % kPageTokens * l.value_stride) * size;
      held.finish(row_of(key, token, head), 0, 1, l.key_depth, {rounded->data(), 0});
      (size == 2 ? write_column<uint16_t> : write_column<uint32_t>)(keys + position % kPageTokens * size,
                                                                    rounded->data(), l.key_depth);
      held.finish(row_of(value, token, head), 0, 1, l.value_depth, {values, 0});
      std::memset(values + l.value_depth * size, 0, (l.value_stride - l.value_depth) * size);
    }
  });
}

void attend_to_pages(const ops::PagedAttention& op) { Attention(op).run(); }

}  // namespace slim::cpu
