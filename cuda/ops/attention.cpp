#include "cuda/ops/attention.h"

#include <limits>
#include <numeric>

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/kernels/attention.h"
#include "cuda/launch.h"
#include "cuda/ops/runs.h"
#include "cuda/options.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(attention)

namespace {

constexpr int64_t kMostDepth = 1 << 16;
constexpr int64_t kMostRows = int64_t{1} << 28;  // so that sums of a few positions fit 32 bits

void require_supported(const ops::Attention& op) {
  const DType dtype = op.query.dtype();
  if (dtype != DType::Float16 && dtype != DType::BFloat16 && dtype != DType::Float32) {
    fail(ErrorKind::Unsupported, "attention on a GPU needs float16, bfloat16 or float32, got ", dtype);
  }
  const auto [least, most] = std::minmax({op.key.size(3), op.value.size(3)});
  if (least == 0 || most > kMostDepth) {
    fail(ErrorKind::Unsupported, "head sizes must be from 1 to ", kMostDepth, ", got ", op.key, " and ", op.value);
  }
  if (std::max(op.query.size(2), op.key.size(2)) > kMostRows || op.query.numel() / op.query.size(3) > INT32_MAX) {
    fail(ErrorKind::Unsupported, "attention of ", op.query, " to ", op.key, " is too large for a GPU");
  }
}

SlimTensor empty_output(const ops::Attention& op, AttentionKind kind) {
  Dims sizes = op.query.sizes();
  sizes[3] = op.value.size(3);
  if (kind != AttentionKind::Efficient && sizes == op.query.sizes()) {
    return op.empty_output();
  }
  Dims order{0, 2, 1, 3};
  if (kind != AttentionKind::Efficient) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return op.query.stride(d); });
  }
  return empty_strided(sizes, strides_in_order(sizes, order), op.query.dtype(), op.query.device());
}

SlimTensor empty_logsumexp(const SlimTensor& query, const AttentionOptions& options) {
  Dims sizes{query.size(0), query.size(1), query.size(2)};
  if (options.kind == AttentionKind::Efficient) {
    sizes[2] = options.wants_logsumexp ? round_up<int64_t>(sizes[2], 32) : 0;
  } else if (options.kind == AttentionKind::Cudnn) {
    sizes.push_back(1);
  }
  return empty(sizes, DType::Float32, query.device());
}

// In runs of four keys. torch leaves room after each row, which is then read but not used.
SlimTensor bias_in_runs(const SlimTensor& mask, DType dtype) {
  constexpr int64_t kRun = AttentionParameters::kBiasRun;
  Dims strides = mask.strides();
  strides[3] = 1;
  const SlimTensor distinct = without_broadcasts(mask, strides);
  Dims sizes = distinct.sizes();
  sizes[3] = round_up(sizes[3], kRun);
  const int64_t extent = mask.storage_offset() + checked_extent(sizes, distinct.strides()).span;
  const bool has_room =
      mask.stride(3) == 1 && static_cast<size_t>(extent * mask.item_size()) <= mask.storage()->nbytes();
  const SlimTensor runs =
      in_runs(has_room ? reinterpret(distinct, sizes, distinct.strides(), 0) : distinct, 3, kRun, dtype);
  return expand(narrow(runs, 3, 0, mask.size(3)), mask.sizes());
}

AttentionParameters::Operand operand(const SlimTensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return {tensor.bytes(), step_of(tensor, 0), step_of(tensor, 1), step_of(tensor, 2)};
}

void set_visible_keys(AttentionParameters& p, bool causal, const AttentionOptions& options) {
  const int64_t all = p.queries + p.keys;
  const auto reach = [&](int64_t window) { return static_cast<int32_t>(window < 0 ? all : std::min(window, all)); };
  const int32_t diagonal = options.ends_aligned ? p.keys - p.queries : 0;
  p.before = reach(options.window_left) - diagonal;
  p.after = reach(causal ? 0 : options.window_right) + diagonal;
}

// Where the blocks would leave multiprocessors idle, several share the keys of a row: two to a multiprocessor if each
// then has whole tiles, or else one. Few keys are not worth the launch that merges the parts, nor few
// beside the rows, whose parts go through memory.
void split_keys(AttentionParameters& p, AttentionTiling tiling, int64_t blocks, Device device) {
  constexpr int64_t kFewKeys = 256;
  constexpr int64_t kKeysPerRow = 4;
  const int64_t least =
      round_up(kKeysPerRow * std::min<int64_t>(int64_t{p.queries} * p.pack.value, tiling.queries()), int64_t{16});
  const int32_t first = std::max(-p.before, 0) / AttentionParameters::kBiasRun * AttentionParameters::kBiasRun;
  const int64_t visible = std::min(p.queries + p.after, p.keys) - first;
  if (visible < kFewKeys || !enabled(FastPath::SplitKeys)) {
    return;
  }
  const int64_t processors = multiprocessors(device.index);
  if (blocks >= processors) {
    return;
  }
  const auto share = [&](int64_t wanted, int64_t unit) { return visible / ceil_div(wanted, blocks) / unit * unit; };
  const int64_t tiles = share(2 * processors, tiling.keys());
  const int64_t each = std::max(tiles > 0 ? tiles : share(processors, 16), least);
  p.first_key = first;
  p.split_keys = static_cast<int32_t>(each);
  p.splits = static_cast<int32_t>(ceil_div(visible, each));
}

}  // namespace

std::array<SlimTensor, 2> attention(const ops::Attention& op, const AttentionOptions& options) {
  const Operation operation({&op.query, &op.key, &op.value, given(op.mask)});
  require_supported(op);
  const SlimTensor out = empty_output(op, options.kind);
  const SlimTensor logsumexp = empty_logsumexp(op.query, options);
  if (out.numel() == 0) {
    return {out, logsumexp};
  }
  const DType dtype = tensor_core_dtype(out.dtype(), out.device());
  const int64_t run = kChunk / item_size(dtype);
  const SlimTensor query = in_runs(op.query, 3, run, dtype);
  const SlimTensor key = in_runs(op.key, 3, run, dtype);
  const SlimTensor value = in_runs(op.value, 3, run, dtype);
  const bool direct = out.dtype() == dtype && is_in_runs(out, 3, run);
  const SlimTensor result = direct ? out : empty_in_runs(out, 3, run, dtype);
  const bool biased = op.mask.defined() && op.mask.numel() > 0;
  const SlimTensor bias =
      biased ? bias_in_runs(op.mask, dtype == DType::Float32 ? dtype : op.mask.dtype()) : SlimTensor();

  const auto depth =
      static_cast<uint32_t>(std::clamp<int64_t>(std::max(key.size(3), value.size(3)), 64, AttentionTiling::kMostDepth));
  AttentionTiling tiling{static_cast<int>(item_size(dtype)), static_cast<int>(std::bit_ceil(depth))};
  tiling.bands = tiling.item_size == 2 && depth <= 128 && query.size(2) > tiling.queries() ? 2 : 1;
  const int64_t group = query.size(1) / key.size(1);
  const bool packs = enabled(FastPath::PackQueries) && tiling.bands == 1 && query.size(2) < tiling.queries() &&
                     group * query.size(2) <= kMostRows;
  const int64_t pack = packs ? group : 1;
  AttentionParameters p{
      .query = operand(query),
      .key = operand(key),
      .value = operand(value),
      .out = operand(result),
      .bias = operand(bias),
      .logsumexp = logsumexp.data<float>(),
      .parts = nullptr,
      .pack = Divisor::of(pack),
      .tiles = Divisor::of(ceil_div<int64_t>(query.size(2) * pack, tiling.queries())),
      .heads = Divisor::of(query.size(1)),
      .heads_per_key = Divisor::of(group),
      .splits = 1,
      .first_key = 0,
      .split_keys = narrowed(key.size(2)),
      .queries = narrowed(query.size(2)),
      .keys = narrowed(key.size(2)),
      .key_depth = narrowed(key.size(3)),
      .value_depth = narrowed(value.size(3)),
      .logsumexp_rows = narrowed(logsumexp.size(2)),
      .before = 0,
      .after = 0,
      .scale = static_cast<float>(op.scale),
      .masked_logsumexp = options.kind == AttentionKind::Flash ? std::numeric_limits<float>::infinity() : 0,
      .dtype = dtype,
      .bias_is_float32 = bias.defined() && bias.dtype() == DType::Float32,
      .skips_masked = bias.defined() && enabled(FastPath::SkipMasked)};
  set_visible_keys(p, op.causal, options);
  const int64_t rows = out.numel() / out.size(3);
  const int64_t blocks = query.size(0) * (query.size(1) / pack) * p.tiles.value;
  const int32_t slices = ceil_div(p.value_depth, tiling.depth);
  split_keys(p, tiling, blocks * slices, operation.device());
  const SlimTensor parts = empty({p.splits > 1 ? rows : 0, p.splits, p.value_depth + 2}, DType::Float32, out.device());
  p.parts = parts.data<float>();
  attention_kernels().launch(
      operation, concat("attend_", dtype, "_", tiling.depth, tiling.bands > 1 ? "_long" : ""),
      {dim3(blocks, p.splits, slices), dim3(tiling.threads()), static_cast<unsigned>(tiling.shared_bytes())}, p);
  if (p.splits > 1) {
    attention_kernels().launch(operation, "merge_attention", {dim3(rows), kThreads}, p);
  }
  if (!direct) {
    copy(out, narrow(result, 3, 0, out.size(3)));
  }
  return {out, logsumexp};
}

}  // namespace slim::cuda
