#include "cuda/kernels/matmul.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/blas.h"
#include "cuda/ops/blas_lt.h"
#include "cuda/ops/implicit_gemm.h"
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

// The values that an expanded tensor has along `dim`, as [1, size].
SlimTensor line_of(const SlimTensor& matrix, int64_t dim) {
  return matrix.defined() ? unsqueeze(select(matrix, 1 - dim, 0), 0) : matrix;
}

// In one call, with the scales and the bias. cuBLASLt takes no bias of float32.
bool try_whole_fp8(const Operation& operation, const ops::ScaledProduct& op, const SlimTensor& out) {
  const auto is_single = [](const SlimTensor& scales) {
    return without_broadcasts(scales, scales.strides()).numel() == 1;
  };
  const bool vectors = !is_single(op.a_scales) || !is_single(op.b_scales);
  if (out.item_size() == 1 || (vectors && compute_capability(out.device().index) != 90) ||
      (op.bias.defined() && (op.bias.dtype() != out.dtype() || out.item_size() != 2 || op.bias.stride(1) != 1))) {
    return false;
  }
  const auto scales = [&](const SlimTensor& all, int64_t dim) {
    return vectors ? aligned(contiguous(line_of(all, dim)), kChunk) : all;
  };
  const SlimTensor a_scales = scales(op.a_scales, 0);
  const SlimTensor b_scales = scales(op.b_scales, 1);
  return try_cublas_lt(operation, {out, op.a, op.b, 1, op.bias.bytes(), a_scales.bytes(), b_scales.bytes(), vectors});
}

// The tensor cores take an int8 weight with 16-bit floats. float32 is three of those, as taps that share the weight.
void cut_into_pieces(const Operation& operation, ImplicitGemm& gemm) {
  const SlimTensor whole = contiguous(gemm.a);
  const SlimTensor pieces = empty({3, 1, whole.size(1), whole.size(2)}, DType::BFloat16, whole.device());
  matmul_kernels().launch(operation, "bfloat16_pieces", thread_each(whole.numel()),
                          PiecesParameters{whole.data<float>(), pieces.data<uint16_t>(), whole.numel()});
  gemm.a = permute(pieces, Dims{1, 2, 3, 0});
  gemm.b = expand(unsqueeze(gemm.b, 3), Dims{1, gemm.b.size(1), gemm.b.size(2), 3});
  gemm.out = unsqueeze(gemm.out, 3);
  gemm.origin = {0};
  gemm.stride = gemm.dilation = {1};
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
  if (!op.b_scales.defined()) {
    matmul({out, op.a, op.b, {}, 0, 1});
  } else if (!fp8 || !try_whole_fp8(operation, op, out)) {
    out = out.item_size() == 1 ? empty(out.sizes(), DType::Float32, device) : out;
    ImplicitGemm gemm{.out = as_batch(out),
                      .a = as_batch(op.a),
                      .b = as_batch(transpose(op.b, 0, 1)),
                      .a_scales = line_of(op.a_scales, 0),
                      .b_scales = line_of(op.b_scales, 1),
                      .bias = line_of(op.bias, 1),
                      .spare_bytes = op.b.numel() / 2};
    const bool has_fp8 = fp8 && compute_capability(device.index) >= 89;
    const SlimTensor sums = has_fp8 && out.dtype() != DType::Float32 ? empty(out.sizes(), DType::Float32, device) : out;
    if (has_fp8 && try_cublas_lt(operation, {sums, op.a, op.b})) {
      gemm.finish(operation, sums);
    } else {
      if (op.a.dtype() == DType::Float32 && op.a.numel() > 0 && compute_capability(device.index) >= 80) {
        cut_into_pieces(operation, gemm);
      }
      gemm.arrange();
      gemm.run(operation);
    }
  }
  deliver(op.out, out);
}

void grouped_mm(const ops::GroupedProduct& op) {
  const Operation operation({&op.out, &op.a, &op.b, given(op.ends), given(op.a_scales), given(op.b_scales)});
  if (op.out.numel() == 0) {
    return;
  }
  ImplicitGemm gemm{.out = as_batch(op.out),
                    .a = as_batch(op.a),
                    .b = as_batch(transpose(op.b, -1, -2)),
                    .a_scales = op.a_scales,
                    .b_scales = op.b_scales,
                    .ends = op.ends,
                    .ragged_images = op.ragged == ops::GroupedProduct::Rows};
  gemm.arrange();
  gemm.run(operation);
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
