// Attention with an online softmax: the scores never leave the registers.
#include "cuda/kernels/attention.h"
#include "cuda/kernels/tiles.cuh"

namespace slim::cuda {
namespace {

constexpr float kInfinity = __builtin_huge_valf();

// Combines the values of the four lanes that share a row.
template <class Combine>
__device__ float across_row(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return combine(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

template <class T>
__device__ T* row_of(const AttentionParameters::Operand& operand, int batch, int head, int row) {
  return static_cast<T*>(operand.data) + batch * operand.batch_stride + head * operand.head_stride +
         row * operand.row_stride;
}

// Adds the bias to the lane's scores of its row `r`. `column` is that of the first.
template <class Bias, int kCount>
__device__ void add_bias(Fragment (&scores)[kCount], int r, const AttentionParameters& p, const Bias* row, int column) {
  const Bias* bias = row + column * p.bias.column_stride;
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    if (column + j / 2 * 8 + j % 2 < p.keys) {
      scores[j / 2][2 * r + j % 2] += cast<float>(*bias);
    }
    bias += (j % 2 == 0 ? 1 : 7) * p.bias.column_stride;
  }
}

// Turns the scores of row `r` into weights relative to the largest score so far, and returns the factor by which
// earlier weights shrink. Only the columns from `least` to `most`, counted from the lane's first, are visible.
template <int kCount>
__device__ float weigh(Fragment (&scores)[kCount], int r, int least, int most, float& peak, float& total) {
  float largest = peak;
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    float& score = scores[j / 2][2 * r + j % 2];
    const int column = j / 2 * 8 + j % 2;
    score = column >= least && column <= most ? score : -kInfinity;
    largest = fmaxf(largest, score);
  }
  largest = across_row(largest, [](float a, float b) { return fmaxf(a, b); });
  const float origin = largest == -kInfinity ? 0 : largest;  // a masked row must not give inf - inf
  const float shrink = __expf(peak - origin);
  peak = largest;
  total *= shrink;
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    float& score = scores[j / 2][2 * r + j % 2];
    score = __expf(score - origin);
    total += score;
  }
  return shrink;
}

// The rows that a block has.
struct Rows {
  struct Place {
    int head, query;
  };
  const AttentionParameters& p;
  int batch, first_head, top, count;

  __device__ Place place(int row) const {
    uint32_t query = top + row;
    const int head = first_head + split(query, p.pack);
    return {head, static_cast<int>(query)};
  }
  template <class T>
  __device__ T* in(const AttentionParameters::Operand& operand, int row) const {
    const Place at = place(row);
    return row_of<T>(operand, batch, at.head, at.query);
  }
};

template <class T>
__device__ float bias_at(const Rows& rows, int row, int key) {
  const AttentionParameters& p = rows.p;
  const int64_t at = key * p.bias.column_stride;
  const bool wide = std::is_same_v<T, float> || p.bias_is_float32;
  return wide ? rows.in<float>(p.bias, row)[at] : cast<float>(rows.in<T>(p.bias, row)[at]);
}

// Models mask a key with -inf, with their dtype's lowest value, or with float16's. A finite value gives the key no
// weight only if its row has another key, in any split, whose bias is far higher.
constexpr float kHighestMask = -65504;

// Every thread of the block must ask. Mostly each row's first key settles it. Otherwise a warp takes a row, and starts
// where its last row had such a key.
template <class T, int kBlock>
__device__ bool each_row_sees_a_key(const Rows& rows) {
  const AttentionParameters& p = rows.p;
  const auto sees = [&](int row, int step) {
    const int query = rows.place(row).query, key = max(query - p.before, 0) + step;
    return key < min(query + 1 + p.after, p.keys) && bias_at<T>(rows, row, key) > kHighestMask / 4;
  };
  if (!__syncthreads_or(threadIdx.x < rows.count && !sees(threadIdx.x, 0))) {
    return true;
  }
  bool found = true;
#pragma unroll 1
  for (int row = threadIdx.x / 32, step = 0; found && row < rows.count; row += kBlock / 32) {
    found = false;
#pragma unroll 1
    for (int tried = 0; !found && tried < p.keys; tried += 32) {
      found = __any_sync(kWholeWarp, sees(row, step + threadIdx.x % 32));
      step = found ? step : step + 32 < p.keys ? step + 32 : 0;
    }
  }
  return !__syncthreads_or(!found);
}

// The first tile of keys from `key` on that is not all masked. Every thread of the block must ask. One probe each
// settles it for most tiles that are visible.
template <class T, int kKeys, int kBlock>
__device__ int next_visible(const Rows& rows, int key, int end, bool finite_masks) {
  if (!rows.p.skips_masked) {
    return key;
  }
  const float mask = finite_masks ? kHighestMask : -kInfinity;
  const AttentionParameters& p = rows.p;
  const int column = threadIdx.x % kKeys, first = threadIdx.x / kKeys;
  const auto shows = [&](int row) { return !(bias_at<T>(rows, row, min(key + column, end - 1)) <= mask); };
  const bool rows_differ = (p.queries > 1 && p.bias.row_stride != 0) || (p.pack.value > 1 && p.bias.head_stride != 0);
#pragma unroll 1
  for (; key < end && !__syncthreads_or(shows(first == 0 ? 0 : rows.count - 1)); key += kKeys) {
    bool visible = false;
#pragma unroll 2
    for (int row = first; rows_differ && row < rows.count; row += kBlock / kKeys) {
      visible |= shows(row);
    }
    if (__syncthreads_or(visible)) {
      break;
    }
  }
  return key;
}

__device__ void write_logsumexp(const AttentionParameters& p, int64_t head, int query, float peak, float sum) {
  if (p.logsumexp_rows == 0) {
    return;
  }
  float* line = p.logsumexp + head * p.logsumexp_rows;
  line[query] = sum == 0 ? p.masked_logsumexp : peak + logf(sum);
#pragma unroll 1
  for (int row = p.queries; query == 0 && row < p.logsumexp_rows; ++row) {
    line[row] = kInfinity;
  }
}

// A block takes one tile of rows through the keys of its split that they can see. Values load while the scores are
// computed, and the next keys while the values are summed. A deep head's queries are loaded again for each slice.
template <class T, int kDepth>
__device__ void attend(const AttentionParameters& p) {
  constexpr AttentionTiling kTiling{sizeof(T), kDepth};
  constexpr int kQueries = kTiling.queries(), kKeys = kTiling.keys(), kBlock = kTiling.threads();
  constexpr bool kSliced = kDepth == AttentionTiling::kMostDepth;
  using Shared = Tile<T, kDepth>;
  extern __shared__ uint4 shared[];
  const Shared queries{shared}, keys{shared + kQueries * Shared::kChunks},
      values{keys.chunks + kKeys * Shared::kChunks};

  const int top = (p.tiles - 1 - blockIdx.x % p.tiles) * kQueries;  // the longest causal rows first
  const int heads_before = blockIdx.x / p.tiles * p.pack.value;
  const Rows rows{p, heads_before / p.heads, heads_before % p.heads, top,
                  min(p.queries * static_cast<int>(p.pack.value) - top, kQueries)};
  const int warp_top = threadIdx.x / 32 * 16;
  const int first_row = warp_top + threadIdx.x % 32 / 4, first_column = threadIdx.x % 4 * 2;
  const bool has_queries = warp_top < rows.count;  // the same for a whole warp
  const int own_keys = p.first_key + blockIdx.y * p.split_keys;
  const int end = min(min(rows.place(rows.count - 1).query + 1 + p.after, p.keys), own_keys + p.split_keys);
  const int value_start = kSliced ? blockIdx.z * kDepth : 0, value_depth = p.value_depth - value_start;
  const bool deep = kSliced && p.key_depth > kDepth;
  const auto load = [&](Shared tile, const AttentionParameters::Operand& from, int key, int start, int depth) {
    const T* first = row_of<T>(from, rows.batch, rows.first_head / p.heads_per_key, key) + start;
    tile.template load<kKeys, kBlock>([&](int row) { return first + row * from.row_stride; }, end - key, depth - start);
  };
  const auto load_slice = [&](int key, int start, bool with_queries) {
    if (with_queries) {
      queries.template load<kQueries, kBlock>([&](int row) { return rows.in<T>(p.query, row) + start; }, rows.count,
                                              p.key_depth - start);
    }
    load(keys, p.key, key, start, p.key_depth);
  };

  const bool finite_masks = p.skips_masked && each_row_sees_a_key<T, kBlock>(rows);
  Fragment out[kDepth / 8] = {};
  float peak[2] = {-kInfinity, -kInfinity}, total[2] = {};
  int key = next_visible<T, kKeys, kBlock>(rows, max(rows.place(0).query - p.before, own_keys), end, finite_masks);
  if (key < end) {
    load_slice(key, 0, true);
  }
#pragma unroll 1
  while (key < end) {
    finish_loads();
    load(values, p.value, key, value_start, p.value_depth);
    Fragment scores[kKeys / 8] = {};
#pragma unroll 1
    for (int start = 0;;) {
      if (has_queries) {
        __syncwarp();
        add_products(scores, queries, warp_top, keys, min(p.key_depth - start, kDepth));
      }
      start += kDepth;
      if (!kSliced || start >= p.key_depth) {
        break;
      }
      __syncthreads();
      load_slice(key, start, true);
      finish_loads();
    }
    if (has_queries) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        scores[i / 4][i % 4] *= p.scale;
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int row = first_row + 8 * r, query = rows.place(row).query, column = key + first_column;
        if (p.bias.data != nullptr && row < rows.count) {
          if (std::is_same_v<T, float> || p.bias_is_float32) {
            add_bias(scores, r, p, rows.in<float>(p.bias, row), column);
          } else {
            add_bias(scores, r, p, rows.in<T>(p.bias, row), column);
          }
        }
        const float shrink =
            weigh(scores, r, query - p.before - column, min(query + p.after, end - 1) - column, peak[r], total[r]);
#pragma unroll
        for (int j = 0; j < kDepth / 4; ++j) {
          out[j / 2][2 * r + j % 2] *= shrink;
        }
      }
    }
    key = next_visible<T, kKeys, kBlock>(rows, key + kKeys, end, finite_masks);
    finish_loads();
    if (key < end) {
      load_slice(key, 0, deep);
    }
    if (has_queries) {
      __syncwarp();
      add_values(out, scores, values, value_depth);
    }
  }

  const float sums[2] = {across_row(total[0], [](float a, float b) { return a + b; }),
                         across_row(total[1], [](float a, float b) { return a + b; })};
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + 8 * r;
    if (row >= rows.count) {
      continue;
    }
    const Rows::Place at = rows.place(row);
    const int64_t head = int64_t{rows.batch} * p.heads + at.head;
    float* part = p.parts + ((head * p.queries + at.query) * p.splits + blockIdx.y) * (p.value_depth + 2);
    if (first_column == 0 && value_start == 0) {
      if (p.splits > 1) {
        *reinterpret_cast<float2*>(part + p.value_depth) = {peak[r], sums[r]};
      } else {
        write_logsumexp(p, head, at.query, peak[r], sums[r]);
      }
    }
    const float factor = p.splits > 1 ? 1 : (sums[r] == 0 ? 0 : __fdividef(1, sums[r]));
    T* to = rows.in<T>(p.out, row);
#pragma unroll
    for (int n = 0; n < kDepth / 8; ++n) {
      const int column = value_start + 8 * n + first_column;
      if (column < p.value_depth) {
        const float low = out[n][2 * r] * factor, high = out[n][2 * r + 1] * factor;
        if (p.splits > 1) {
          *reinterpret_cast<float2*>(part + column) = {low, high};
        } else if constexpr (std::is_same_v<T, float>) {
          *reinterpret_cast<float2*>(to + column) = {low, high};
        } else {
          *reinterpret_cast<uint32_t*>(to + column) = pack<T>(low, high);
        }
      }
    }
  }
}

// A block merges the splits of one row, and a thread those of one column at a time.
__device__ void merge_splits(const AttentionParameters& p) {
  const int64_t head = blockIdx.x / p.queries, stride = p.value_depth + 2;
  const int query = blockIdx.x % p.queries;
  const float* parts = p.parts + int64_t{blockIdx.x} * p.splits * stride;
  const float* peaks = parts + p.value_depth;
  float peak = -kInfinity;
  for (int s = threadIdx.x % 32; s < p.splits; s += 32) {
    peak = fmaxf(peak, peaks[s * stride]);
  }
#pragma unroll
  for (int other = 16; other > 0; other /= 2) {
    peak = fmaxf(peak, __shfl_xor_sync(kWholeWarp, peak, other));
  }
  const float origin = peak == -kInfinity ? 0 : peak;
  const int64_t row =
      head / p.heads * p.out.batch_stride + head % p.heads * p.out.head_stride + query * p.out.row_stride;
#pragma unroll 1
  for (int column = threadIdx.x; column < p.value_depth; column += kThreads) {
    float value = 0, sum = 0;
#pragma unroll 4
    for (int s = 0; s < p.splits; ++s) {
      const float shrink = __expf(peaks[s * stride] - origin);
      value += shrink * parts[s * stride + column];
      sum += shrink * peaks[s * stride + 1];
    }
    store(p.dtype, p.out.data, row + column, sum == 0 ? 0 : value / sum);
    if (column == 0) {
      write_logsumexp(p, head, query, peak, sum);
    }
  }
}

}  // namespace

#define SLIM_ATTENTION(name, T, depth)                                                                        \
  SLIM_KERNEL_OF((AttentionTiling{sizeof(T), depth}.threads()), attend_##name##_##depth, AttentionParameters, \
                 attend<T, depth>)
#define SLIM_ATTENTIONS(name, T) SLIM_ATTENTION(name, T, 64) SLIM_ATTENTION(name, T, 128) SLIM_ATTENTION(name, T, 256)

SLIM_KERNEL(merge_attention, AttentionParameters, merge_splits)
SLIM_ATTENTIONS(float32, float)
SLIM_ATTENTIONS(float16, Half)
#if __CUDA_ARCH__ >= 800
SLIM_ATTENTIONS(bfloat16, BFloat16)
#endif

}  // namespace slim::cuda
