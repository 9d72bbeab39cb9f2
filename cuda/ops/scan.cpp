#include "cuda/kernels/scan.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(scan)

namespace {

DType sum_type(DType dtype) {
  switch (dtype) {
    case DType::UInt8:
    case DType::Int8:
    case DType::Int16:
    case DType::Int32:
    case DType::Int64:
      return DType::Int64;
    case DType::Float16:
    case DType::BFloat16:
    case DType::Float32:
      return DType::Float32;
    case DType::Float64:
      return DType::Float64;
    default:
      fail(ErrorKind::Unsupported, "running sums of ", dtype, " on a GPU are not supported");
  }
}

// The tensors are contiguous, and hold lines of `length` elements that are `inner` apart.
ScanParameters lines_of(const SlimTensor& input, int64_t length, int64_t inner) {
  const auto segments = static_cast<uint32_t>(ceil_div<int64_t>(length, kScanSegment));
  return {input.bytes(),          nullptr, nullptr, input.dtype(), input.dtype(),
          input.numel() / length, length,  inner,   segments};
}

void launch_segments(const Operation& operation, DType sums, const ScanParameters& p) {
  scan_kernels().launch(operation, concat("scan_segments_", sums), {blocks_for(p.lines * p.segments, 1), kThreads}, p);
}

void scan(const Operation& operation, const SlimTensor& out, ScanParameters p);

// The sum of each line up to the end of each of its segments.
SlimTensor running_totals(const Operation& operation, DType sums, ScanParameters p) {  // NOLINT(misc-no-recursion)
  SlimTensor totals = empty({p.lines, p.segments}, sums, operation.device());
  p.totals = totals.bytes();
  launch_segments(operation, sums, p);
  if (p.segments > 1) {
    scan(operation, totals, lines_of(totals, p.segments, 1));
  }
  return totals;
}

void scan(const Operation& operation, const SlimTensor& out, ScanParameters p) {  // NOLINT(misc-no-recursion)
  constexpr int64_t kShort = 32;
  constexpr int64_t kManyLines = 4096;
  const DType sums = sum_type(out.dtype());
  const bool by_thread = p.length <= kShort || (p.inner >= kShort && p.lines >= kManyLines);
  const SlimTensor totals = !by_thread && p.segments > 1 ? running_totals(operation, sums, p) : SlimTensor();
  p.out = out.bytes();
  p.out_type = out.dtype();
  p.totals = totals.bytes();
  if (by_thread) {
    scan_kernels().launch(operation, concat("scan_lines_", sums), {blocks_for(p.lines, kThreads), kThreads}, p);
  } else {
    launch_segments(operation, sums, p);
  }
}

// A contiguous complex tensor as pairs of its parts; any other as it is.
SlimTensor parts_of(const SlimTensor& tensor) {
  if (kind_of(tensor.dtype()) != DTypeKind::Complex) {
    return tensor;
  }
  const DType part =
      tensor.item_size() == 4 ? DType::Float16 : (tensor.item_size() == 8 ? DType::Float32 : DType::Float64);
  return {tensor.storage(), part, Dims{2 * tensor.numel()}, Dims{1}, 2 * tensor.storage_offset()};
}

// Where a tensor that has elements is not zero.
class Nonzeros {
 public:
  Nonzeros(const Operation& operation, const SlimTensor& input)
      : mask_(input.dtype() == DType::Bool
                  ? contiguous(input)
                  : copy_as(input, contiguous_strides(input.sizes()), DType::Bool, input.device())),
        totals_(running_totals(operation, DType::Int64, lines_of(mask_, mask_.numel(), 1))) {}

  // It waits for the stream.
  int64_t count() const { return *to(select(totals_, 1, -1), DType::Int64, kCpu).data<int64_t>(); }

  // As many positions as `out` has rows for.
  void write(const Operation& operation, const SlimTensor& out) const {
    if (out.numel() == 0) {
      return;
    }
    static_assert(NonzeroParameters::kMostDims >= kMaxRank);
    NonzeroParameters p{mask_.data<bool>(),
                        totals_.data<int64_t>(),
                        out.data<int64_t>(),
                        mask_.numel(),
                        out.size(0),
                        static_cast<int>(mask_.dim()),
                        {}};
    std::ranges::copy(mask_.sizes(), p.sizes);
    scan_kernels().launch(operation, "nonzero", {blocks_for(totals_.numel(), 1), kThreads}, p);
  }

 private:
  SlimTensor mask_, totals_;
};

}  // namespace

SlimTensor cumsum(const ops::Scan& op) {
  const Operation operation({&op.input});
  SlimTensor out = empty(op.input.sizes(), op.dtype, op.input.device());
  const SlimTensor parts = parts_of(out);
  sum_type(parts.dtype());
  if (out.numel() == 0) {
    return out;
  }
  const DType from = op.input.dtype();
  const bool readable = from == op.dtype || (op.dtype == DType::Int64 && (from == DType::Bool || from == DType::Int32));
  const bool direct = readable && op.input.is_contiguous();
  if (!direct) {
    copy(out, op.input);
  }
  scan(operation, parts,
       lines_of(direct ? parts_of(op.input) : parts, op.length, op.inner * parts.numel() / out.numel()));
  return out;
}

void scan_in_place(const ops::Scan& op, ops::Running running, const SlimTensor& values, const SlimTensor& indices) {
  const Operation operation({&values});
  const RareScanParameters p{
      values.bytes(), reinterpret_cast<int64_t*>(indices.bytes()), op.outer * op.inner, op.length, op.inner, running};
  scan_kernels().launch(operation, concat("rare_scan_", values.dtype()), {blocks_for(p.lines, 1), kThreads}, p);
}

SlimTensor nonzero(const SlimTensor& input) {
  const Operation operation({&input});
  if (input.numel() == 0) {
    return ops::nonzero_output(input, 0);
  }
  const Nonzeros found(operation, input);
  SlimTensor out = ops::nonzero_output(input, found.count());
  found.write(operation, out);
  return out;
}

SlimTensor nonzero_static(const SlimTensor& input, int64_t size, int64_t fill) {
  const Operation operation({&input});
  SlimTensor out = ops::nonzero_output(input, size);
  copy(out, upload_element(from_blob(&fill, {}, {}, 0, DType::Int64, kCpu), input.device()));
  if (input.numel() != 0) {
    Nonzeros(operation, input).write(operation, out);
  }
  return out;
}

SlimTensor repeat_interleave(const SlimTensor& repeats, std::optional<int64_t> output_size) {
  const Operation operation({&repeats});
  if (repeats.numel() == 0) {
    require(output_size.value_or(0) == 0, "the repeats add up to 0, not to ", output_size.value_or(0));
    return empty({0}, repeats.dtype(), operation.device());
  }
  const SlimTensor ends = cumsum(ops::check_scan(repeats, 0, {}));
  const int64_t total = output_size ? *output_size : *to(select(ends, 0, -1), DType::Int64, kCpu).data<int64_t>();
  require(total >= 0, "the repeats cannot add up to ", total);
  SlimTensor out = empty({total}, repeats.dtype(), operation.device());
  scan_kernels().launch(operation, "repeat_interleave", thread_each(std::max(total, ends.numel())),
                        RepeatParameters{ends.data<int64_t>(), out.bytes(), ends.numel(), total, out.dtype()});
  return out;
}

}  // namespace slim::cuda
