// Attention of up to six queries to a block of pages. Keys lie across the lanes for the scores, and the values' depth
// for the sums, so neither product adds across lanes, and each key and value is loaded once for all the queries.
// A query's arithmetic does not depend on the others.
#pragma once

#include "cpu/isa/softmax.h"
#include "cpu/paged_kernels.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

using ops::kPageTokens;
using PagedScores = float[kPagedQueries][kPagedBlockKeys];

template <class T, int kQueries>
void score_pages(const PagedBlock& b, PagedScores& scores) {
  constexpr int64_t kRow = kPageTokens * kSize<T>;
  constexpr int64_t kKeys = kPanelVectors * kLanes<T>;
  const auto keys_from = [&](int64_t key) __attribute__((always_inline)) {
    const int64_t page = key / kPageTokens;
    return b.pages[page < b.page_count ? page : b.page_count - 1] + key % kPageTokens * kSize<T>;
  };
  for (int64_t first = 0; first < b.page_count * kPageTokens; first += kKeys) {
    const std::byte* keys[kPanelVectors];
    const std::byte* next[kPanelVectors];
    SLIM_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      keys[v] = keys_from(first + v * kLanes<T>);
      next[v] = keys_from(first + kKeys + v * kLanes<T>);
    }
    Vector<T> sums[kQueries][kPanelVectors] = {};
    for (int64_t d = 0; d < b.key_depth; ++d) {
      // A page's part is too short for the processor to fetch ahead, so these ask for its values and the next keys.
      if (b.cold && d * kRow % kCacheLine == 0) {
        SLIM_UNROLL for (int v = 0; v < kPanelVectors; v += kPageTokens / kLanes<T>) {
          prefetch_far(keys[v] + (b.key_depth + d) * kRow);
          prefetch_far(next[v] + d * kRow);
        }
      }
      Vector<T> key[kPanelVectors];
      SLIM_UNROLL for (int v = 0; v < kPanelVectors; ++v) { key[v] = load<T>(keys[v] + d * kRow); }
      SLIM_UNROLL for (int q = 0; q < kQueries; ++q) {
        const Vector<T> factor = splat(b.queries[q * b.key_depth + d]);
        SLIM_UNROLL for (int v = 0; v < kPanelVectors; ++v) { sums[q][v] += factor * key[v]; }
      }
    }
    SLIM_UNROLL for (int q = 0; q < kQueries; ++q) {
      SLIM_UNROLL for (int v = 0; v < kPanelVectors; ++v) { write(&scores[q][first + v * kLanes<T>], sums[q][v]); }
    }
  }
}

// Turns one query's scores into weights. Those of keys that it does not see become 0, whatever the page holds there.
inline void weigh_pages(const PagedBlock& b, int64_t q, float* scores) {
  constexpr int64_t kStep = kLanes<float>;
  const int64_t keys = b.page_count * kPageTokens;
  const auto begin = static_cast<int32_t>(b.begin[q]);
  const auto end = static_cast<int32_t>(b.end[q]);
  for (int64_t key = 0; key < keys; key += kStep) {
    auto score = read<Vector<float>>(scores + key);
    if (b.softcap != 0) {  // softcap * tanh(score / softcap)
      Vector<float> decay[] = {larger(score, -score) * (-2 / b.softcap)};
      exponentiate<float>(decay);
      const Vector<float> size = b.softcap * (1 - decay[0]) / (1 + decay[0]);
      score = score < 0 ? -size : size;
    }
    if (b.bias[q] != nullptr) {
      score += read<Vector<float>>(b.bias[q] + key);
    }
    const Integers at = lane_numbers<float>() + static_cast<int32_t>(key);
    write(scores + key, at >= begin && at < end ? score : splat(kMinusInfinity<float>));
  }
  auto* results = reinterpret_cast<std::byte*>(b.out + q * (b.value_stride + 2) + b.value_stride);
  softmax_row<float>(reinterpret_cast<std::byte*>(scores), keys, results, results + sizeof(float));
}

template <class T, int kQueries, int kVectors>
void sum_values(const PagedBlock& b, const PagedScores& weights, int64_t keys, int64_t column) {
  Vector<T> sums[kQueries][kVectors] = {};
  for (int64_t first = 0; first < keys; first += kPageTokens) {
    const std::byte* row = b.pages[first / kPageTokens] + (b.key_depth * kPageTokens + column) * kSize<T>;
    const int64_t end = first + kPageTokens < keys ? first + kPageTokens : keys;
    for (int64_t key = first; key < end; ++key, row += b.value_stride * kSize<T>) {
      Vector<T> value[kVectors];
      SLIM_UNROLL for (int v = 0; v < kVectors; ++v) { value[v] = load<T>(row + v * kLanes<T> * kSize<T>); }
      SLIM_UNROLL for (int q = 0; q < kQueries; ++q) {
        const Vector<T> weight = splat(weights[q][key]);
        SLIM_UNROLL for (int v = 0; v < kVectors; ++v) { sums[q][v] += weight * value[v]; }
      }
    }
  }
  SLIM_UNROLL for (int q = 0; q < kQueries; ++q) {
    SLIM_UNROLL for (int v = 0; v < kVectors; ++v) {
      write(b.out + q * (b.value_stride + 2) + column + v * kLanes<T>, sums[q][v]);
    }
  }
}

template <class T, int kQueries = kPagedQueries>
void attend_pages(const PagedBlock& b) {
  if constexpr (kQueries > 1) {
    if (b.count < kQueries) {
      attend_pages<T, kQueries - 1>(b);
      return;
    }
  }
  alignas(kCacheLine) PagedScores scores;
  score_pages<T, kQueries>(b, scores);
  int64_t keys = 0;  // what lies after these may never have been written
  for (int64_t q = 0; q < b.count; ++q) {
    weigh_pages(b, q, scores[q]);
    keys = larger(keys, b.end[q]);
  }
  int64_t column = 0;
  for (; column + kPanelVectors * kLanes<T> <= b.value_stride; column += kPanelVectors * kLanes<T>) {
    sum_values<T, kQueries, kPanelVectors>(b, scores, keys, column);
  }
  if constexpr (kPanelVectors * kLanes<T> > kPageTokens) {
    for (; column < b.value_stride; column += kLanes<T>) {
      sum_values<T, kQueries, 1>(b, scores, keys, column);
    }
  }
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
