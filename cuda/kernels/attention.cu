// Attention with an online softmax: the scores never leave the registers.
#include <algorithm>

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

// A tile's rows hold each 16 keys in the order that gives a lane four adjacent ones, whose bias is then one load.
__device__ unsigned row_of_key(unsigned key) { return (key & ~14U) | (key & 12) >> 1 | (key & 2) << 2; }

// Calls visit(score, key) for the lane's scores of its row `r`, with keys counted from the lane's first.
template <int kCount, class Visit>
__device__ void for_each_score(Fragment (&scores)[kCount], int r, const Visit& visit) {
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    visit(scores[j / 2][2 * r + j % 2], j / 4 * 16 + j % 4);
  }
}

// Scales those scores and adds their bias, of which `count` elements are left in the row.
template <class Bias, int kCount>
__device__ void add_bias(Fragment (&scores)[kCount], int r, float scale, const Bias* bias, int count) {
  struct alignas(4 * sizeof(Bias)) Run {
    Bias values[4];
  } run;
  for_each_score(scores, r, [&](float& score, int key) {
    if (key % 4 == 0) {
      run = key < count ? *reinterpret_cast<const Run*>(bias + key) : Run{};
    }
    score = score * scale + cast<float>(run.values[key % 4]);
  });
}

__device__ float exponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

// Turns those scores into weights relative to the row's peak. The peak follows the largest score only once that is far
// above it, so most tiles need no shuffle, and leave the sums so far as they are.
template <int kCount, int kOut>
__device__ void weigh(Fragment (&scores)[kCount], int r, float& peak, float& total, Fragment (&out)[kOut]) {
  constexpr float kSlack = 4;
  float largest = -kInfinity;
  for_each_score(scores, r, [&](float score, int) { largest = fmaxf(largest, score); });
  if (__any_sync(kWholeWarp, largest > peak + kSlack)) {
    largest = across_row(largest, [](float a, float b) { return fmaxf(a, b); });
    const bool rises = largest > peak + kSlack;
    const float shrink = rises ? exponential(peak - largest) : 1;
    peak = rises ? largest : peak;
    total *= shrink;
    for_each_score(out, r, [&](float& sum, int) { sum *= shrink; });
  }
  const float origin = peak == -kInfinity ? 0 : peak;  // a masked row must not give inf - inf
  for_each_score(scores, r, [&](float& score, int) { total += score = exponential(score - origin); });
}

// The rows that a block has.
struct Rows {
  struct Place {
    int head, query;
  };
  const AttentionParameters& p;
  int batch, first_head, top, count;
  bool may_pack;  // a constant, which saves registers

  __device__ Place place(int row) const {
    uint32_t query = top + row;
    const int head = first_head + (may_pack ? split(query, p.pack) : 0);
    return {head, static_cast<int>(query)};
  }
  template <class T>
  __device__ T* in(const AttentionParameters::Operand& operand, int row) const {
    const Place at = place(row);
    return row_of<T>(operand, batch, at.head, at.query);
  }
};

// It reads the block's number anew, so that a second call holds no register until then.
__device__ Rows rows_of(const AttentionParameters& p, int tile_rows, bool may_pack) {
  uint32_t batch;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(batch));
  const int top = (p.tiles.value - 1 - split(batch, p.tiles)) * tile_rows;  // the longest causal rows first
  batch *= p.pack.value;
  const int head = split(batch, p.heads);
  return {p,       static_cast<int>(batch), head, top, min(p.queries * static_cast<int>(p.pack.value) - top, tile_rows),
          may_pack};
}

template <class T>
__device__ float bias_at(const Rows& rows, int row, int key) {
  const AttentionParameters& p = rows.p;
  const bool wide = std::is_same_v<T, float> || p.bias_is_float32;
  return wide ? rows.in<float>(p.bias, row)[key] : cast<float>(rows.in<T>(p.bias, row)[key]);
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
  const float mask = finite_masks ? kHighestMask : -kInfinity;
  const AttentionParameters& p = rows.p;
  const int column = fresh_thread() % kKeys, first = fresh_thread() / kKeys;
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

// Writes the lane's columns of its row `r`, or that split's part of them.
template <class T, int kCount>
__device__ void write_row(const Rows& rows, int row, const Fragment (&out)[kCount], int r, float peak, float total,
                          int start) {
  const AttentionParameters& p = rows.p;
  const float sum = across_row(total, [](float a, float b) { return a + b; });
  if (row >= rows.count) {
    return;
  }
  const Rows::Place at = rows.place(row);
  const int first_column = start + threadIdx.x % 4 * 2;
  const int64_t head = int64_t{rows.batch} * p.heads.value + at.head;
  float* part = p.parts + ((head * p.queries + at.query) * p.splits + blockIdx.y) * (p.value_depth + 2);
  if (first_column == 0) {
    if (p.splits > 1) {
      *reinterpret_cast<float2*>(part + p.value_depth) = {peak, sum};
    } else {
      write_logsumexp(p, head, at.query, peak, sum);
    }
  }
  const float factor = p.splits > 1 ? 1 : (sum == 0 ? 0 : __fdividef(1, sum));
  T* to = rows.in<T>(p.out, row);
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    if (const int column = first_column + 8 * n; column < p.value_depth) {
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

// A block takes one tile of rows through the keys of its split that they can see. Values load while the scores are
// computed, and the next keys while the values are summed. A deep head's queries are loaded again for each slice.
template <class T, int kDepth, int kBands>
__device__ void attend(const AttentionParameters& p) {
  constexpr AttentionTiling kTiling{sizeof(T), kDepth, kBands};
  constexpr int kQueries = kTiling.queries(), kKeys = kTiling.keys(), kBlock = kTiling.threads();
  constexpr bool kSliced = kDepth == AttentionTiling::kMostDepth;
  using Shared = Tile<T, kDepth>;
  extern __shared__ uint4 shared[];
  const Shared keys{shared + kQueries * Shared::kChunks}, values{keys.chunks + kKeys * Shared::kChunks};
  constexpr int kRoom = kBands == 1 || __CUDA_ARCH__ < 800 ? 8 : 13;  // in pieces of four registers
  Queries<T, kDepth, kBands, kSliced ? 0 : std::min(kRoom, kBands * Shared::kChunks / 2)> queries{{shared}};

  const auto fresh_rows = [&] { return rows_of(p, kQueries, kBands == 1); };
  const Rows rows = fresh_rows();
  uint32_t head = rows.first_head;
  split(head, p.heads_per_key);
  const auto first_row = [](unsigned thread) -> int { return thread / 32 * 16 * kBands + thread % 32 / 4; };
  const int own_keys = p.first_key + blockIdx.y * p.split_keys;
  const int end = min(min(rows.place(rows.count - 1).query + 1 + p.after, p.keys), own_keys + p.split_keys);
  const int value_start = kSliced ? blockIdx.z * kDepth : 0;
  const auto load = [&](Shared tile, const AttentionParameters::Operand& from, int key, int start, int depth) {
    const T* first = row_of<T>(from, rows.batch, head, key) + start;
    tile.template load<kKeys, kBlock>([&](int line) { return first + line * from.row_stride; }, row_of_key, end - key,
                                      depth - start);
  };
  const auto load_slice = [&](int key, int start, bool with_queries) {
    if (with_queries) {
      queries.tile.template load<kQueries, kBlock>([&](int row) { return rows.in<T>(p.query, row) + start; },
                                                   [](unsigned row) { return row; }, rows.count, p.key_depth - start);
    }
    load(keys, p.key, key, start, p.key_depth);
  };

  const bool finite_masks = p.skips_masked && each_row_sees_a_key<T, kBlock>(rows);
  const int earliest = max(rows.place(0).query - p.before, own_keys) / p.kBiasRun * p.kBiasRun;
  int key = p.skips_masked ? next_visible<T, kKeys, kBlock>(rows, earliest, end, finite_masks) : earliest;
  if (key < end) {
    load_slice(key, 0, true);
    finish_loads();
    queries.hold();
  }
  Fragment out[kBands][kDepth / 8] = {};
  float peak[2 * kBands], total[2 * kBands] = {};
#pragma unroll
  for (float& each : peak) {
    each = -kInfinity;
  }
#pragma unroll 1
  while (key < end) {
    finish_loads();
    load(values, p.value, key, value_start, p.value_depth);
    const int below = fresh_thread() / 32 * 16 * kBands + 16 * kBands;
    const bool has_work =
        below - 16 * kBands < rows.count && key <= rows.place(below - 1).query + p.after;  // of the warp
    Fragment scores[kBands][kKeys / 8] = {};
#pragma unroll 1
    for (int start = 0;;) {
      if (has_work) {
        __syncwarp();
        queries.add_products(scores, keys, p.key_depth - start);
      }
      start += kDepth;
      if (!kSliced || start >= p.key_depth) {
        break;
      }
      __syncthreads();
      load_slice(key, start, true);
      finish_loads();
    }
    // Only a tile at the edge of the keys, of a causal mask or of a window has scores to hide.
    const bool at_edge =
        key + kKeys > min(end, rows.place(0).query + 1 + p.after) || key < rows.place(rows.count - 1).query - p.before;
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      if (!has_work) {
        break;
      }
      const unsigned thread = fresh_thread();
      const int row = first_row(thread) + 8 * i, column = key + thread % 4 * 4,
                left = row < rows.count ? end - column : 0;
      if (p.bias.data == nullptr) {
        for_each_score(scores[i / 2], i % 2, [&](float& score, int) { score *= p.scale; });
      } else if (std::is_same_v<T, float> || p.bias_is_float32) {
        add_bias(scores[i / 2], i % 2, p.scale, fresh_rows().template in<float>(p.bias, row) + column, left);
      } else {
        add_bias(scores[i / 2], i % 2, p.scale, fresh_rows().template in<T>(p.bias, row) + column, left);
      }
      if (at_edge) {
        const int query = rows.place(row).query, least = query - p.before - column,
                  most = min(query + p.after, end - 1) - column;
        for_each_score(scores[i / 2], i % 2,
                       [&](float& score, int at) { score = at >= least && at <= most ? score : -kInfinity; });
      }
      weigh(scores[i / 2], i % 2, peak[i], total[i], out[i / 2]);
    }
    const Weights<T, kBands, kKeys / 8> weights(scores);
    key = p.skips_masked ? next_visible<T, kKeys, kBlock>(fresh_rows(), key + kKeys, end, finite_masks) : key + kKeys;
    finish_loads();
    if (key < end) {
      load_slice(key, 0, kSliced && p.key_depth > kDepth);
    }
    if (has_work) {
      __syncwarp();
      add_values(out, weights, values, p.value_depth - value_start);
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * kBands; ++i) {
    write_row<T>(fresh_rows(), first_row(fresh_thread()) + 8 * i, out[i / 2], i % 2, peak[i], total[i], value_start);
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
      head / p.heads.value * p.out.batch_stride + head % p.heads.value * p.out.head_stride + query * p.out.row_stride;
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

#define SLIM_ATTENTION(name, T, depth, bands)                                                       \
  SLIM_KERNEL_OF((AttentionTiling{sizeof(T), depth}.threads()), attend_##name, AttentionParameters, \
                 attend<T, depth, bands>)
#define SLIM_ATTENTIONS(name, T) \
  SLIM_ATTENTION(name##_64, T, 64, 1) SLIM_ATTENTION(name##_128, T, 128, 1) SLIM_ATTENTION(name##_256, T, 256, 1)
#define SLIM_HALF_ATTENTIONS(name, T) \
  SLIM_ATTENTIONS(name, T) SLIM_ATTENTION(name##_64_long, T, 64, 2) SLIM_ATTENTION(name##_128_long, T, 128, 2)

SLIM_KERNEL(merge_attention, AttentionParameters, merge_splits)
SLIM_ATTENTIONS(float32, float)
SLIM_HALF_ATTENTIONS(float16, Half)
#if __CUDA_ARCH__ >= 800
SLIM_HALF_ATTENTIONS(bfloat16, BFloat16)
#endif

}  // namespace slim::cuda
