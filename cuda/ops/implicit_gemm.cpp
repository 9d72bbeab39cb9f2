#include "cuda/ops/implicit_gemm.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/kernels/implicit_gemm.h"
#include "cuda/launch.h"
#include "cuda/ops/runs.h"
#include "cuda/options.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(gemm_float16)
SLIM_CUDA_MODULE(gemm_bfloat16)
SLIM_CUDA_MODULE(gemm_float32)

namespace {

constexpr int64_t kColumns = 1, kChannels = 2, kSpace = 3;  // dimensions

Arithmetic arithmetic_of(DType a, DType b, bool tf32, Device device) {
  if (item_size(a) != 4) {
    return item_size(a) == 8 ? Arithmetic::Plain64 : item_size(b) == 1 ? Arithmetic::Widening : Arithmetic::Half;
  }
  if (compute_capability(device.index) < 80 || !(tf32 || enabled(FastPath::ThreeTf32))) {
    return Arithmetic::Plain32;
  }
  return tf32 ? Arithmetic::Tf32 : Arithmetic::ThreeTf32;
}

bool is_plain(Arithmetic arithmetic) { return arithmetic == Arithmetic::Plain32 || arithmetic == Arithmetic::Plain64; }

// Such offsets may fall anywhere in a chunk.
bool has_ragged_sum(const ImplicitGemm& gemm) { return gemm.ends.defined() && !gemm.ragged_images; }

// Whether a kernel takes `b` with its columns adjacent, as a matrix that is not transposed has them.
bool reads_across(const ImplicitGemm& gemm, Arithmetic arithmetic) {
  const int64_t run = kChunk / gemm.b.item_size();
  return (arithmetic == Arithmetic::Half || arithmetic == Arithmetic::ThreeTf32) && !has_ragged_sum(gemm) &&
         gemm.b.dim() == kSpace && gemm.b.size(kChannels) % run == 0 && is_in_runs(gemm.b, kColumns, run);
}

GemmParameters::Operand operand(const SlimTensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return {tensor.bytes(), step_of(tensor, 0), step_of(tensor, 1), tensor.dim() > 2 ? step_of(tensor, 2) : 0,
          tensor.dtype()};
}

GemmParameters parameters_of(const ImplicitGemm& gemm) {
  const auto divisor = [](int64_t size) { return Divisor::of(std::max<int64_t>(size, 1)); };
  const SlimTensor& out = gemm.out;
  GemmParameters p{};
  p.a = operand(gemm.a);
  p.b = operand(gemm.b);
  p.out = operand(out);
  p.a_scales = operand(gemm.a_scales);
  p.b_scales = operand(gemm.b_scales);
  p.bias = operand(gemm.bias);
  std::ranges::fill(p.axes, GemmParameters::Axis{divisor(1), divisor(1), 1, 0, 0, 0, 0, 0, 0});
  int64_t rows = out.size(1);
  int64_t depth = gemm.b.size(kChannels);
  for (int64_t d = kSpace; d < out.dim(); ++d) {
    const auto of = [&](const Dims& values) { return static_cast<int32_t>(values[d - kSpace]); };
    p.axes[3 - out.dim() + d] = {divisor(out.size(d)), divisor(gemm.b.size(d)), static_cast<int32_t>(gemm.a.size(d)),
                                 of(gemm.origin),      of(gemm.stride),         of(gemm.dilation),
                                 step_of(gemm.a, d),   step_of(gemm.b, d),      out.stride(d)};
    rows *= out.size(d);
    depth *= gemm.b.size(d);
  }
  p.channels = divisor(gemm.b.size(kChannels));
  p.ends = gemm.ends.defined() ? gemm.ends.data<int32_t>() : nullptr;
  p.ragged_rows = gemm.ragged_images;
  p.out_in_fours = is_in_runs(out, 2, 4);
  p.groups = narrowed(gemm.ends.defined() ? gemm.ends.numel() : out.size(0));
  p.rows = narrowed(rows);
  p.columns = narrowed(out.size(2));
  p.split_depth = p.depth = narrowed(depth);
  p.splits = 1;
  return p;
}

// Returns the number of blocks.
int32_t cut_into_tiles(GemmParameters& p, int32_t rows, int32_t columns) {
  p.row_tiles = Divisor::of(ceil_div(p.rows, rows));
  p.column_tiles = Divisor::of(ceil_div(p.columns, columns));
  const int64_t tiles = p.row_tiles.value;
  return narrowed(int64_t{narrowed(p.ragged_rows ? tiles + std::min(p.groups, p.rows) : tiles * p.groups)} *
                  p.column_tiles.value);
}

// A larger tile loads less for each product, but must not hang far over the edges. The largest must also fill the GPU.
TileKind best_tile(const GemmParameters& p, Arithmetic arithmetic, int device, int64_t processors) {
  const auto area = [&](TileKind kind) {
    const GemmTiling tiling = GemmTiling::of(arithmetic, kind);
    const int64_t rows = p.ragged_rows ? p.rows + int64_t{p.groups} * tiling.rows / 2
                                       : int64_t{p.groups} * round_up(p.rows, tiling.rows);
    return static_cast<double>(rows) * round_up(p.columns, tiling.columns);
  };
  const GemmTiling large = GemmTiling::of(arithmetic, TileKind::Large);
  const double least = area(TileKind::Flat);
  if (compute_capability(device) >= 80 && area(TileKind::Large) <= 1.2 * least &&
      area(TileKind::Large) >= static_cast<double>(processors * large.rows * large.columns)) {
    return TileKind::Large;
  }
  return area(TileKind::Small) <= 1.125 * least ? TileKind::Small : TileKind::Flat;
}

// Where the blocks would leave multiprocessors idle, several share the sum of a tile, each for at least four steps.
void split_sum(GemmParameters& p, GemmTiling tiling, int64_t wanted, int64_t spare_bytes) {
  const int64_t steps = ceil_div(p.depth, tiling.depth);
  const int64_t splits = std::min({wanted, steps / 4, spare_bytes / (int64_t{p.groups} * p.rows * p.columns * 4)});
  if (splits > 1) {
    p.split_depth = static_cast<int32_t>(ceil_div(steps, splits) * tiling.depth);
    p.splits = ceil_div(p.depth, p.split_depth);
  }
}

void launch_finish(const Operation& operation, GemmParameters p) {
  const auto blocks =
      static_cast<unsigned>(cut_into_tiles(p, GemmParameters::kFinishRows, GemmParameters::kFinishColumns));
  gemm_float32_kernels().launch(operation, "finish_gemm", {blocks, GemmTiling::kBlock}, p);
}

}  // namespace

void ImplicitGemm::arrange() {
  const Device device = out.device();
  DType dtype = tensor_core_dtype(a.item_size() == 1 ? DType::Float16 : a.dtype(), device);  // which holds any FP8
  if (has_ragged_sum(*this) && item_size(dtype) == 2) {
    dtype = DType::Float32;
    tf32 = true;  // which holds any 16-bit float
  }
  const bool widens = compute_capability(device.index) >= 80 && item_size(dtype) == 2 &&
                      (b.dtype() == DType::Int8 || (b.dtype() == DType::Float8E4M3Fn && dtype == DType::Float16));
  const DType of_b = widens ? b.dtype() : dtype;
  const Arithmetic arithmetic = arithmetic_of(dtype, of_b, tf32, device);
  const int64_t channels = b.size(kChannels);
  int64_t run = kChunk / item_size(of_b);
  // Zeros that fill the channels up are copied and multiplied, so they may be a fifth at most.
  if (is_plain(arithmetic) || has_ragged_sum(*this) || (!widens && 4 * round_up(channels, run) > 5 * channels)) {
    run = item_size(dtype) == 2 ? 2 : 1;
  }
  const auto arranged = [&](const SlimTensor& factor, DType as) {
    const bool scattered = run == 1 && channels < 8 && factor.dtype() == as;  // too few to be worth gathering
    SlimTensor result = scattered ? factor : in_runs(factor, kChannels, run, as);
    spare_bytes -= result.bytes() != factor.bytes() ? result.numel() * result.item_size() : 0;
    return result;
  };
  b = b.dtype() == of_b && reads_across(*this, arithmetic) ? b : arranged(b, of_b);
  a = arranged(a, dtype);
}

void ImplicitGemm::run(const Operation& operation) const {
  const Arithmetic arithmetic = arithmetic_of(a.dtype(), b.dtype(), tf32, operation.device());
  const auto in_chunks = [](const SlimTensor& factor) {
    return factor.numel() == 0 || is_in_runs(factor, kChannels, kChunk / factor.item_size());
  };
  const bool across = reads_across(*this, arithmetic);
  const bool narrow = is_plain(arithmetic) || has_ragged_sum(*this) || !in_chunks(a) || !(across || in_chunks(b));
  const int64_t processors = multiprocessors(operation.device().index);
  GemmParameters p = parameters_of(*this);
  const TileKind kind = narrow ? TileKind::Narrow : best_tile(p, arithmetic, operation.device().index, processors);
  const GemmTiling tiling = GemmTiling::of(arithmetic, kind);
  const int32_t blocks = cut_into_tiles(p, tiling.rows, tiling.columns);
  if (blocks < processors && !ends.defined() && arithmetic != Arithmetic::Plain64 && enabled(FastPath::SplitSums)) {
    split_sum(p, tiling, 2 * processors / blocks, spare_bytes);
  }
  const SlimTensor parts =
      empty({p.splits > 1 ? p.splits : 0, p.groups, p.rows, p.columns}, DType::Float32, out.device());
  p.parts = parts.data<float>();

  std::string name =
      arithmetic == Arithmetic::Tf32 ? "gemm_tf32" : concat(is_plain(arithmetic) ? "gemm_plain_" : "gemm_", a.dtype());
  name += arithmetic == Arithmetic::Widening ? concat("_", b.dtype()) : across && !narrow ? "_across" : "";
  name += std::array{"_large", "_small", "_flat", "_narrow"}[static_cast<int>(kind)];
  Module& kernels = a.item_size() > 2             ? gemm_float32_kernels()
                    : a.dtype() == DType::Float16 ? gemm_float16_kernels()
                                                  : gemm_bfloat16_kernels();
  kernels.launch(operation, name,
                 {dim3(blocks, p.splits), GemmTiling::kBlock, static_cast<unsigned>(tiling.shared_bytes)}, p);
  if (p.splits > 1) {
    launch_finish(operation, p);
  }
}

void ImplicitGemm::finish(const Operation& operation, const SlimTensor& sums) const {
  GemmParameters p = parameters_of(*this);
  p.parts = sums.data<float>();
  launch_finish(operation, p);
}

}  // namespace slim::cuda
