#include "core/ops/matmul.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"

namespace slim::ops {

bool Matmul::output_overlaps() const {
  return may_overlap(out, a) || may_overlap(out, b) ||
         (addend.defined() && may_overlap(out, addend) &&
          (addend.bytes() != out.bytes() || addend.strides() != out.strides()));
}

Matmul check_matmul(int64_t rank, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                    const SlimTensor* addend, double beta, double alpha) {
  require(a.dim() == rank && b.dim() == rank, "expected two operands of rank ", rank, ", got ", a, " and ", b);
  require(a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0)), "cannot multiply ", a, " by ", b);
  require(a.dtype() == b.dtype(), "the operands differ in dtype: ", a, " and ", b);
  Dims sizes = a.sizes();
  sizes.back() = b.size(-1);
  require(out.sizes() == sizes && out.dtype() == a.dtype(), "the output must be ", a.dtype(), sizes, ", got ", out);
  require_writable(out);
  Matmul op{out, a, b, {}, beta, alpha};
  if (addend != nullptr) {
    require(addend->dtype() == a.dtype(), "the addend must have dtype ", a.dtype(), ", got ", *addend);
    SlimTensor expanded = expand(*addend, sizes);
    if (beta != 0) {
      op.addend = std::move(expanded);
    }
  }
  return op;
}

namespace {

bool is_float_of(const SlimTensor& tensor, int64_t least_bytes, int64_t most_bytes) {
  return kind_of(tensor.dtype()) == DTypeKind::Float && tensor.item_size() >= least_bytes &&
         tensor.item_size() <= most_bytes;
}

// libtorch fills each row up to a multiple of 16 bytes.
SlimTensor grouped_output(const Dims& sizes, DType dtype, Device device) {
  Dims padded = sizes;
  padded.back() = round_up(sizes[sizes.size() - 1], 16 / item_size(dtype));
  return narrow(empty(padded, dtype, device), -1, 0, sizes[sizes.size() - 1]);
}

GroupedProduct check_groups(const SlimTensor& a, const SlimTensor& b, const SlimTensor* ends, const SlimTensor* bias,
                            DType dtype) {
  require(a.dim() >= 2 && a.dim() <= 3 && b.dim() >= 2 && b.dim() <= 3 && a.size(-1) == b.size(-2), "cannot multiply ",
          a, " by ", b);
  require(bias == nullptr, "a grouped product takes no bias");
  const bool batches = a.dim() == 3 && b.dim() == 3;
  require(batches == (ends == nullptr), "offsets are needed if, and only if, an operand is a matrix");
  require(batches || (ends->dim() == 1 && ends->dtype() == DType::Int32), "the offsets must be a vector of int32");
  const int64_t groups = batches ? a.size(0) : ends->numel();
  require((a.dim() == 2 || a.size(0) == groups) && (b.dim() == 2 || b.size(0) == groups), "cannot multiply ", a, " by ",
          b, " in ", groups, " groups");
  const SlimTensor out = grouped_output(
      a.dim() == b.dim() ? Dims{groups, a.size(-2), b.size(-1)} : Dims{a.size(-2), b.size(-1)}, dtype, a.device());
  if (batches) {
    return {GroupedProduct::None, a, b, {}, out, out};
  }
  if (a.dim() == 3) {
    return {GroupedProduct::Rows, transpose(b, 0, 1), transpose(a, 1, 2), contiguous(*ends), transpose(out, 0, 1), out};
  }
  return {b.dim() == 3 ? GroupedProduct::Rows : GroupedProduct::Depth, a, b, contiguous(*ends), out, out};
}

}  // namespace

void check_product(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b, DType dtype) {
  require(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0), "cannot multiply ", a, " by ", b);
  const Dims sizes{a.size(0), b.size(1)};
  require(out.dtype() == dtype && out.sizes() == sizes, "the output must be ", dtype, sizes, ", got ", out);
  require_writable(out);
}

void check_int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b) {
  require((a.dtype() == DType::Int8 || a.dtype() == DType::UInt8) && b.dtype() == DType::Int8,
          "the operands must be int8, or the first uint8, got ", a, " and ", b);
  check_product(out, a, b, DType::Int32);
}

ScaledProduct check_scaled_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                              const SlimTensor& a_scales, const SlimTensor& b_scales, const SlimTensor* bias,
                              const SlimTensor* out_scale, DType dtype) {
  const auto is_factor = [](const SlimTensor& x) { return is_float_of(x, 1, 1) && x.dtype() != DType::Float8E8M0Fnu; };
  if (!is_factor(a) || !is_factor(b)) {
    fail(ErrorKind::Unsupported, "the factors must be 8-bit floats, got ", a, " and ", b);
  }
  check_product(out, a, b, dtype);
  require(is_float_of(out, 1, 4), "the output must be of floats no wider than float32, got ", out);
  // libtorch's CPU and GPU kernels do not agree on what it means.
  if (out_scale != nullptr && out.item_size() == 1) {
    fail(ErrorKind::Unsupported, "scale_result is not supported: ask for a wider result, and scale and convert that");
  }
  const auto spread = [&](const SlimTensor& scales, const Dims& each) {
    if (scales.dtype() != DType::Float32 || (scales.numel() != 1 && scales.sizes() != each)) {
      fail(ErrorKind::Unsupported, "expected one float32 scale, or float32", each, ", got ", scales,
           ": scales for blocks are not supported");
    }
    return expand(scales.numel() == 1 ? reshape(scales, Dims{1, 1}) : scales, out.sizes());
  };
  ScaledProduct op{out, a, b, spread(a_scales, {a.size(0), 1}), spread(b_scales, {1, b.size(1)}), {}};
  if (bias != nullptr) {
    require(is_float_of(*bias, 2, 4) && bias->numel() == b.size(1), "the bias must be ", b.size(1),
            " floats of 16 or 32 bits, got ", *bias);
    op.bias = expand(reshape(*bias, Dims{b.size(1)}), out.sizes());
  }
  return op;
}

ScaledProduct check_int8_weight_mm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& scales) {
  require(weight.dim() == 2 && weight.dtype() == DType::Int8 && scales.sizes() == Dims{weight.size(0)},
          "expected an int8 matrix and a scale for each of its rows, got ", weight, " and ", scales);
  require(is_float_of(input, 2, 4) && is_float_of(scales, 2, 4),
          "the input and the scales must be of floats no wider than float32, got ", input, " and ", scales);
  const SlimTensor b = transpose(weight, 0, 1);
  require(input.dim() == 2 && input.size(1) == b.size(0), "cannot multiply ", input, " by ", b);
  return {{}, input, b, {}, expand(scales, Dims{input.size(0), b.size(1)}), {}};
}

Int4Product check_int4_mm(const SlimTensor& input, const SlimTensor& words, int64_t group, const SlimTensor& scales) {
  require(input.dim() == 2 && input.dtype() == DType::BFloat16, "the input must be a matrix of bfloat16, got ", input);
  require(words.dim() == 4 && words.dtype() == DType::Int32 && words.size(2) == 32 &&
              (words.size(3) == 1 || words.size(3) == 2 || words.size(3) == 4),
          "the weight must be int32[columns / 8, steps, 32, 1, 2 or 4], as _convert_weight_to_int4pack gives it on a "
          "GPU; got ",
          words);
  const int64_t depth = words.size(1) * words.size(3) * Int4Product::kWordDepth;
  const int64_t columns = words.size(0) * 8;
  require(input.size(1) == depth, "the weight ", words, " needs an input with ", depth, " columns, got ", input);
  require((group == 32 || group == 64 || group == 128 || group == 256) && depth % group == 0,
          "the group size must be 32, 64, 128 or 256, and divide ", depth, "; got ", group);
  const Dims sizes{depth / group, columns, 2};
  require(scales.dtype() == DType::BFloat16 && scales.sizes() == sizes, "the scales and zeros must be bfloat16", sizes,
          ", got ", scales);
  return {contiguous(input), contiguous(words), contiguous(scales), group,
          empty({input.size(0), columns}, input.dtype(), input.device())};
}

GroupedProduct check_grouped_mm(const SlimTensor& a, const SlimTensor& b, const SlimTensor* ends,
                                const SlimTensor* bias, std::optional<DType> dtype) {
  require(is_float_of(a, 2, 4) && a.dtype() == b.dtype() && dtype.value_or(a.dtype()) == a.dtype(),
          "the operands and the result must be all float32, float16 or bfloat16, got ", a, " and ", b);
  return check_groups(a, b, ends, bias, a.dtype());
}

GroupedProduct check_scaled_grouped_mm(const SlimTensor& a, const SlimTensor& b, const SlimTensor& a_scales,
                                       const SlimTensor& b_scales, const SlimTensor* ends, const SlimTensor* bias,
                                       const SlimTensor* out_scale, std::optional<DType> dtype) {
  if (a.dtype() != DType::Float8E4M3Fn || b.dtype() != a.dtype() || a_scales.dtype() != DType::Float32 ||
      b_scales.dtype() != DType::Float32) {
    fail(ErrorKind::Unsupported, "expected factors of float8_e4m3fn with float32 scales for rows and columns, got ", a,
         " and ", b, " with ", a_scales, " and ", b_scales);
  }
  require(out_scale == nullptr && dtype.value_or(DType::BFloat16) == DType::BFloat16,
          "the result is bfloat16, and takes no scale");
  GroupedProduct op = check_groups(a, b, ends, bias, DType::BFloat16);
  const int64_t groups = ends != nullptr ? ends->numel() : a.size(0);
  const auto by_group = [&](const SlimTensor& scales, const SlimTensor& factor, int64_t each) {
    const Dims sizes{factor.dim() == 2 && op.ragged == GroupedProduct::Rows ? 1 : groups, each};
    const Dims expected = factor.dim() == 3 ? sizes : Dims{sizes[0] * each};
    require(scales.sizes() == expected, "the scales of ", factor, " must have sizes ", expected, ", got ", scales);
    return reshape(scales, sizes);
  };
  op.a_scales = by_group(a_scales, a, a.size(-2));
  op.b_scales = by_group(b_scales, b, b.size(-1));
  if (a.dim() > b.dim()) {
    std::swap(op.a_scales, op.b_scales);
  }
  return op;
}

}  // namespace slim::ops
