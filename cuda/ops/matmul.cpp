#include "cuda/kernels/matmul.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/blas.h"
#include "cuda/ops/blas_lt.h"
#include "cuda/ops/ops.h"
#include "cuda/options.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(matmul)

namespace {

SlimTensor as_batch(const SlimTensor& tensor) { return tensor.dim() == 2 ? unsqueeze(tensor, 0) : tensor; }

// A sum of no products is a sum of one zero, for which cuBLAS is sure to scale the addend.
SlimTensor factor(const SlimTensor& tensor, int64_t summed_dim) {
  if (tensor.numel() != 0) {
    return as_batch(tensor);
  }
  Dims sizes = as_batch(tensor).sizes();
  sizes[summed_dim] = 1;
  SlimTensor zeros = empty(sizes, tensor.dtype(), tensor.device());
  zero(zeros);
  return zeros;
}

// Whether the addend is a Linear's bias. Like libtorch, this leaves a depth or a width of 1 to the plain path.
bool has_bias(const ops::Matmul& op) {
  return op.addend.defined() && op.out.dim() == 2 && op.beta == 1 && op.b.size(0) > 1 && op.b.size(1) > 1 &&
         op.addend.stride(1) == 1 && (op.addend.stride(0) == 0 || op.out.size(0) == 1) &&
         !may_overlap(op.out, op.addend);
}

int32_t narrowed(int64_t size) {
  constexpr int64_t kMost = 1 << 30;
  if (size > kMost) {
    fail(ErrorKind::Unsupported, "a size of ", size, " is too large for this product on a GPU");
  }
  return static_cast<int32_t>(size);
}

SlimTensor aligned(const SlimTensor& tensor, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(tensor.bytes()) % bytes == 0 ? tensor : clone(tensor);
}

// `out` itself if a kernel can write it as a contiguous tensor while it reads the others.
SlimTensor target_for(const SlimTensor& out, std::initializer_list<const SlimTensor*> operands) {
  const bool safe = out.is_contiguous() && std::ranges::none_of(operands, [&](const SlimTensor* operand) {
                      return operand->defined() && may_overlap(out, *operand);
                    });
  return safe ? out : empty(out.sizes(), out.dtype(), out.device());
}

void deliver(const SlimTensor& out, const SlimTensor& result) {
  if (result.bytes() != out.bytes()) {
    copy(out, result);
  }
}

ScaleParameters::Term term_of(const SlimTensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return {tensor.bytes(), tensor.stride(0), tensor.stride(1), tensor.dtype()};
}

bool is_single(const SlimTensor& scales) { return without_broadcasts(scales, scales.strides()).numel() == 1; }

// In one call, with the scales and the bias. cuBLASLt takes no bias of float32.
bool try_whole_fp8(const Operation& operation, const ops::ScaledProduct& op, const SlimTensor& out) {
  const bool biased = op.bias.defined();
  return out.item_size() > 1 && is_single(op.a_scales) && is_single(op.b_scales) &&
         (!biased || (op.bias.dtype() == out.dtype() && out.item_size() == 2 && op.bias.stride(1) == 1)) &&
         try_cublas_lt(operation, {out, op.a, op.b, 1, op.bias.bytes(), op.a_scales.bytes(), op.b_scales.bytes()});
}

GroupedParameters::Matrices matrices_of(const SlimTensor& tensor) {
  const int64_t group_stride = tensor.dim() == 3 ? tensor.stride(0) : 0;
  const uint64_t bits =
      (group_stride | tensor.stride(-2)) * tensor.item_size() | reinterpret_cast<uintptr_t>(tensor.bytes());
  return {tensor.bytes(), group_stride, tensor.stride(-2), tensor.stride(-1),
          tensor.stride(-1) == 1 && bits % kChunk == 0};
}

}  // namespace

void matmul(const ops::Matmul& op) {
  const bool adds = op.addend.defined();
  const Operation operation({&op.out, &op.a, &op.b, adds ? &op.addend : nullptr});
  require_gemm_dtype(op.out.dtype());
  if (op.out.numel() == 0) {
    return;
  }
  const bool overlaps = op.output_overlaps();
  if (!overlaps && has_bias(op) && try_cublas_lt(operation, {op.out, op.a, op.b, op.alpha, op.addend.bytes()})) {
    return;
  }
  const SlimTensor out = overlaps ? empty(op.out.sizes(), op.out.dtype(), op.out.device()) : op.out;
  if (adds) {
    copy(out, op.addend);
  }
  gemm(operation, as_batch(out), factor(op.a, 2), factor(op.b, 1), op.alpha, adds ? op.beta : 0, tf32_products.load());
  if (overlaps) {
    copy(op.out, out);
  }
}

void int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b) {
  const Operation operation({&out, &a, &b});
  if (const SlimTensor target = target_for(out, {&a, &b});
      a.dtype() == DType::Int8 && try_cublas_lt(operation, {target, a, b})) {
    deliver(out, target);
    return;
  }
  const SlimTensor sums = empty(out.sizes(), DType::Float64, out.device());  // which holds them exactly
  matmul({sums, to(a, DType::Float64, out.device()), to(b, DType::Float64, out.device()), {}, 0, 1});
  copy(out, sums);
}

void scaled_mm(const ops::ScaledProduct& op) {
  const Operation operation({&op.out, &op.a, &op.b, given(op.a_scales), given(op.b_scales), given(op.bias)});
  if (op.out.numel() == 0) {
    return;
  }
  const Device device = operation.device();
  const bool fp8 = op.a.item_size() == 1;
  SlimTensor out = target_for(op.out, {&op.a, &op.b, &op.a_scales, &op.b_scales, &op.bias});
  if (fp8 && try_whole_fp8(operation, op, out)) {
    deliver(op.out, out);
    return;
  }
  const SlimTensor sums = out.dtype() == DType::Float32 ? out : empty(out.sizes(), DType::Float32, device);
  if (!fp8 || !try_cublas_lt(operation, {sums, op.a, op.b})) {
    const DType factors = fp8 ? DType::Float16 : op.a.dtype();  // which holds any 8-bit float
    matmul({sums, to(op.a, factors, device), to(op.b, factors, device), {}, 0, 1});
  }
  out = out.item_size() == 1 ? sums : out;
  if (op.b_scales.defined()) {
    matmul_kernels().launch(operation, "scale_product", thread_each(out.numel()),
                            ScaleParameters{sums.data<float>(),
                                            out.bytes(),
                                            {term_of(op.a_scales), term_of(op.b_scales)},
                                            term_of(op.bias),
                                            out.numel(),
                                            out.size(1),
                                            out.dtype()});
  }
  deliver(op.out, out);
}

void grouped_mm(const ops::GroupedProduct& op) {
  const Operation operation({&op.out, &op.a, &op.b, &op.ends});
  if (op.out.numel() == 0) {
    return;
  }
  const DType dtype = tensor_core_dtype(op.out.dtype(), operation.device());
  const SlimTensor a = to(op.a, dtype, operation.device());
  const SlimTensor b = transpose(to(op.b, dtype, operation.device()), -1, -2);
  const SlimTensor out = dtype == op.out.dtype() ? op.out : empty(op.out.sizes(), dtype, operation.device());
  const int32_t rows = narrowed(out.size(-2));
  const int32_t columns = narrowed(out.size(-1));
  const GroupedParameters p{matrices_of(a),
                            matrices_of(b),
                            matrices_of(out),
                            op.ends.data<int32_t>(),
                            narrowed(op.ends.numel()),
                            rows,
                            columns,
                            narrowed(a.size(1)),
                            ceil_div(rows, GroupedParameters::kTile),
                            ceil_div(columns, GroupedParameters::kTile),
                            op.ragged == ops::GroupedProduct::Rows};
  const int32_t slots = narrowed(p.ragged_rows ? p.row_tiles + int64_t{p.groups} : p.row_tiles * int64_t{p.groups});
  const auto blocks = static_cast<unsigned>(narrowed(int64_t{slots} * p.column_tiles));
  matmul_kernels().launch(operation, concat("grouped_", dtype), {blocks, GroupedParameters::kBlock}, p);
  deliver(op.out, out);
}

void int4_mm(const ops::Int4Product& op) {
  const Operation operation({&op.input, &op.words, &op.scales});
  if (tensor_core_dtype(DType::BFloat16, operation.device()) != DType::BFloat16) {
    fail(ErrorKind::Unsupported, "4-bit weights need a GPU of sm_80 or later");
  }
  if (op.out.numel() == 0) {
    return;
  }
  narrowed(op.input.size(1));
  const SlimTensor input = aligned(op.input, sizeof(uint32_t));
  const SlimTensor words = aligned(op.words, kChunk);
  const SlimTensor scales = aligned(op.scales, sizeof(uint32_t));
  const Int4Parameters p{input.data<uint32_t>(),
                         words.data<uint32_t>(),
                         scales.data<uint32_t>(),
                         op.out.data<BFloat16>(),
                         narrowed(op.out.size(0)),
                         narrowed(op.out.size(1)),
                         narrowed(words.size(1)),
                         narrowed(words.size(3)),
                         std::countr_zero(static_cast<uint64_t>(op.group / ops::Int4Product::kWordDepth))};
  const int32_t rows = p.rows <= 8 ? 8 : 32;
  const int32_t blocks = narrowed(int64_t{ceil_div(p.rows, rows)} * ceil_div(p.columns, Int4Parameters::kColumns));
  matmul_kernels().launch(operation, concat("int4_rows_", rows), {static_cast<unsigned>(blocks), kThreads}, p);
}

}  // namespace slim::cuda
