// Attention with an online softmax: the scores never leave the registers.
#include "cuda/kernels/attention_tiles.cuh"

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

// A block takes one tile of queries of one head through the keys that it can see. Values load while the scores are
// computed, and the next keys while the values are summed.
template <class T, int kDepth>
__device__ void attend(const AttentionParameters& p) {
  constexpr AttentionTiling kTiling{sizeof(T), kDepth};
  constexpr int kQueries = kTiling.queries(), kKeys = kTiling.keys(), kBlock = kTiling.threads();
  using Rows = Tile<T, kDepth>;
  extern __shared__ uint4 shared[];
  const Rows queries{shared}, keys{shared + kQueries * Rows::kChunks}, values{keys.chunks + kKeys * Rows::kChunks};

  const int top = (p.tiles - 1 - blockIdx.x % p.tiles) * kQueries;  // the longest causal rows first
  const int head = blockIdx.x / p.tiles % p.heads, batch = blockIdx.x / p.tiles / p.heads;
  const int warp_top = threadIdx.x / 32 * 16;
  const int first_row = top + warp_top + threadIdx.x % 32 / 4, first_column = threadIdx.x % 4 * 2;
  const bool has_queries = top + warp_top < p.queries;  // the same for a whole warp
  const int begin = max(top - p.before, 0);
  const int end = top < p.queries ? min(min(top + kQueries, p.queries) + p.after, p.keys) : 0;
  const auto load = [&](Rows tile, const AttentionParameters::Operand& from, int key, int depth) {
    tile.template load<kKeys, kBlock>(row_of<T>(from, batch, head / p.heads_per_key, key), from.row_stride, end - key,
                                      depth);
  };

  Fragment out[kDepth / 8] = {};
  float peak[2] = {-kInfinity, -kInfinity}, total[2] = {};
  if (begin < end) {
    queries.template load<kQueries, kBlock>(row_of<T>(p.query, batch, head, top), p.query.row_stride, p.queries - top,
                                            p.key_depth);
    load(keys, p.key, begin, p.key_depth);
  }
#pragma unroll 1
  for (int key = begin; key < end; key += kKeys) {
    finish_loads();
    load(values, p.value, key, p.value_depth);
    Fragment scores[kKeys / 8] = {};
    if (has_queries) {
      __syncwarp();
      add_scores(scores, queries, warp_top, keys, p.key_depth);
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        scores[i / 4][i % 4] *= p.scale;
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int row = first_row + 8 * r, column = key + first_column;
        if (p.bias.data != nullptr && row < p.queries) {
          if (std::is_same_v<T, float> || p.bias_is_float32) {
            add_bias(scores, r, p, row_of<float>(p.bias, batch, head, row), column);
          } else {
            add_bias(scores, r, p, row_of<T>(p.bias, batch, head, row), column);
          }
        }
        const float shrink =
            weigh(scores, r, row - p.before - column, min(row + p.after, p.keys - 1) - column, peak[r], total[r]);
#pragma unroll
        for (int j = 0; j < kDepth / 4; ++j) {
          out[j / 2][2 * r + j % 2] *= shrink;
        }
      }
    }
    finish_loads();
    if (key + kKeys < end) {
      load(keys, p.key, key + kKeys, p.key_depth);
    }
    if (has_queries) {
      __syncwarp();
      add_values(out, scores, values, p.value_depth);
    }
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + 8 * r;
    const float sum = across_row(total[r], [](float a, float b) { return a + b; });
    if (first_column == 0 && row < p.logsumexp_rows) {
      p.logsumexp[int64_t{blockIdx.x / p.tiles} * p.logsumexp_rows + row] =
          row >= p.queries ? kInfinity : (sum == 0 ? p.masked_logsumexp : peak[r] + logf(sum));
    }
    if (row < p.queries) {
      const float factor = sum == 0 ? 0 : __fdividef(1, sum);
      T* to = row_of<T>(p.out, batch, head, row) + first_column;
#pragma unroll
      for (int n = 0; n < kDepth / 8; ++n) {
        if (8 * n + first_column < p.value_depth) {
          const float low = out[n][2 * r] * factor, high = out[n][2 * r + 1] * factor;
          if constexpr (std::is_same_v<T, float>) {
            *reinterpret_cast<float2*>(to + 8 * n) = {low, high};
          } else {
            *reinterpret_cast<uint32_t*>(to + 8 * n) = pack<T>(low, high);
          }
        }
      }
    }
  }
}

}  // namespace

#define SLIM_ATTENTION(name, T, depth)                                                                        \
  SLIM_KERNEL_OF((AttentionTiling{sizeof(T), depth}.threads()), attend_##name##_##depth, AttentionParameters, \
                 attend<T, depth>)
#define SLIM_ATTENTIONS(name, T) SLIM_ATTENTION(name, T, 64) SLIM_ATTENTION(name, T, 128) SLIM_ATTENTION(name, T, 256)

SLIM_ATTENTIONS(float32, float)
SLIM_ATTENTIONS(float16, Half)
#if __CUDA_ARCH__ >= 800
SLIM_ATTENTIONS(bfloat16, BFloat16)
#endif

}  // namespace slim::cuda
