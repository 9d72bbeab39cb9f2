#include <vector>

#include "core/blocked.h"
#include "core/packed.h"
#include "core/parallel.h"
#include "cpu/gemm/compact.h"
#include "cpu/gemm/gemm.h"
#include "cpu/ops/elementwise.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/ops.h"
#include "cpu/ops/quantized.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

int64_t batch_stride(const SlimTensor& matrices) { return matrices.dim() == 3 ? byte_stride(matrices, 0) : 0; }

// Unsigned sums wrap as libtorch's do, whatever the sign of T.
template <class T>
void integer_matmul(const ops::Matmul& op) {
  const SlimTensor b = with_dense_rows(op.b, op.b.dtype());
  const int64_t rows = op.out.size(-2);
  const int64_t columns = op.out.size(-1);
  const int64_t depth = b.size(-2);
  const auto factor = [](double value) {
    require(value >= -0x1p63 && value < 0x1p63, "the factor ", value, " does not fit an integer");
    return static_cast<uint64_t>(static_cast<int64_t>(value));
  };
  const uint64_t alpha = factor(op.alpha);
  const uint64_t beta = factor(op.beta);
  constexpr int64_t kGrain = 1 << 16;
  parallel_for(op.out.numel() / columns, kGrain / (columns * depth + 1), [&](int64_t begin, int64_t end) {
    std::vector<uint64_t> sums;
    for (int64_t i = begin; i < end; ++i) {
      const auto row_of = [&](const SlimTensor& matrices, int64_t row) {
        return reinterpret_cast<T*>(matrices.bytes() + i / rows * batch_stride(matrices)) + row * matrices.stride(-2);
      };
      sums.assign(columns, 0);
      for (int64_t k = 0; k < depth; ++k) {
        const auto value = static_cast<uint64_t>(row_of(op.a, i % rows)[k * op.a.stride(-1)]);
        const T* row = row_of(b, k);
        for (int64_t j = 0; j < columns; ++j) {
          sums[j] += value * static_cast<uint64_t>(row[j]);
        }
      }
      T* out = row_of(op.out, i % rows);
      const T* addend = op.addend.defined() ? row_of(op.addend, i % rows) : nullptr;
      for (int64_t j = 0; j < columns; ++j) {
        const uint64_t added = addend != nullptr ? static_cast<uint64_t>(addend[j * op.addend.stride(-1)]) : 0;
        out[j] = static_cast<T>(alpha * sums[j] + beta * added);
      }
    }
  });
}

void float_matmul(const ops::Matmul& op, const Fusion& fusion) {
  const int64_t rows = op.a.size(-2);
  const int64_t depth = op.a.size(-1);
  const Backend& backend = product_backend(op.a.dtype(), depth % 2 == 0);
  if (depth == 0 || op.alpha == 0) {  // no product counts: multiply zeros, so that the epilogue still runs
    const auto zeros = [&](const SlimTensor& like, int64_t depth_dim) {
      Dims sizes = like.sizes();
      sizes[like.dim() + depth_dim] = 1;
      SlimTensor result = empty(sizes, like.dtype());
      zero(result);
      return result;
    };
    float_matmul({op.out, zeros(op.a, -1), zeros(op.b, -2), op.addend, op.beta, 1}, fusion);
    return;
  }

  GemmOutput out{
      {op.out.bytes(), byte_stride(op.out, -2), nullptr, 0, op.alpha, op.beta, fusion}, batch_stride(op.out), 0};
  SlimTensor addend;
  if (op.addend.defined()) {
    addend = with_dense_rows(op.addend, op.addend.dtype());
    out.epilogue.addend = addend.bytes();
    out.epilogue.addend_stride = byte_stride(addend, -2);
    out.addend_batch_stride = batch_stride(addend);
  }

  const bool constant = is_constant(op.b);
  if (is_compacted(op.b)) {
    const SlimTensor a = with_dense_rows(op.a, DType::Float32);
    const bool batched = a.dim() == 3;
    for (int64_t batch = 0; batch < (batched ? a.size(0) : 1); ++batch) {
      compact_gemm(batched ? select(a, 0, batch) : a, compact_copy(batched ? select(op.b, 0, batch) : op.b),
                   kernels_for(op.a.dtype()), out.at(batch, 0, 0));
    }
    return;
  }
  // One row uses each weight once, so packing could not repay its time or its memory.
  if (rows == 1 && !is_blocked(op.b) && (op.b.stride(-2) == 1 || op.b.stride(-1) == 1)) {
    const SlimTensor a = with_dense_rows(op.a, backend.sum_dtype);
    gemv(backend, a.bytes(), batch_stride(a),
         constant ? GemmColumns::for_one_row(backend, op.b) : GemmColumns::of(op.b), out);
    return;
  }
  const GemmColumns b = constant ? GemmColumns::for_rows(backend, op.b, rows) : GemmColumns::of(op.b);
  const SlimTensor a = with_dense_rows(op.a, backend.lhs_dtype);
  const int64_t start = 0;
  gemm(backend, {a.bytes(), batch_stride(a), {rows}, {byte_stride(a, -2)}, {&start, 1}, depth}, b, out);
}

// The float32 product of contiguous float32 rows and an int8 matrix, which is widened a few columns at a time.
// A few rows read it in place instead, as their time goes to memory.
SlimTensor times_int8(const SlimTensor& a, const SlimTensor& b) {
  constexpr int64_t kFewRows = 4;
  constexpr int64_t kFewColumns = 64;
  constexpr int64_t kReadCost = 4;  // of an element from memory, in multiply-adds
  const int64_t rows = a.size(0);
  const int64_t depth = a.size(1);
  const int64_t columns = b.size(1);
  SlimTensor out = empty({rows, columns}, DType::Float32);
  if (depth == 0 || rows == 0) {
    zero(out);
    return out;
  }
  const bool dense_columns = b.stride(0) == 1;
  const int threads = threads_for(static_cast<double>(rows + kReadCost) * static_cast<double>(b.numel()));
  Tasks tasks((columns + kFewColumns - 1) / kFewColumns, threads);
  parallel(threads, [&](int thread, int team) {
    tasks.run(thread, team, [&](int64_t task) {
      const int64_t count = std::min(kFewColumns, columns - task * kFewColumns);
      const SlimTensor part = narrow(b, 1, task * kFewColumns, count);
      const SlimTensor results = narrow(out, 1, task * kFewColumns, count);
      if (dense_columns && rows <= kFewRows) {
        for (int64_t row = 0; row < rows; ++row) {
          backends().dot_int8_columns(a.bytes() + row * depth * a.item_size(), part.bytes(), part.stride(1), depth,
                                      count, results.bytes() + row * byte_stride(results, 0));
        }
        return;
      }
      const SlimTensor lines = with_dense_rows(dense_columns ? transpose(part, 0, 1) : part, DType::Int8);
      const SlimTensor wide = empty(lines.sizes(), DType::Float32);
      for (int64_t i = 0; i < lines.size(0); ++i) {
        isa().widen_int8(lines.bytes() + i * lines.stride(0), lines.size(1), 1,
                         wide.bytes() + i * byte_stride(wide, 0));
      }
      matmul(ops::check_matmul(2, results, a, dense_columns ? transpose(wide, 0, 1) : wide));
    });
  });
  return out;
}

}  // namespace

void matmul(const ops::Matmul& op) {
  if (op.out.numel() == 0) {
    return;
  }
  if (!has_dense_rows(op.out) || op.output_overlaps()) {
    const SlimTensor result = empty(op.out.sizes(), op.out.dtype());
    matmul({result, op.a, op.b, op.addend, op.beta, op.alpha});
    copy(op.out, result);
  } else if (kind_of(op.out.dtype()) == DTypeKind::Integer) {
    dispatch_among<uint8_t, int8_t, int16_t, int32_t, int64_t>(op.out.dtype(),
                                                               [&]<class T>() { integer_matmul<T>(op); });
  } else {
    float_matmul(op, {});
  }
}

void matmul(const ops::Matmul& op, const PostOps& post) {
  if (op.out.numel() > 0) {
    const SlimTensor residual = post.residual != nullptr ? contiguous(*post.residual) : SlimTensor();
    float_matmul(op, {post.activation, residual.bytes(), post.residual_factor});
  }
}

SlimTensor addmm_activation(const SlimTensor& addend, const SlimTensor& a, const SlimTensor& b, double beta,
                            double alpha, bool gelu) {
  require(a.dim() == 2 && b.dim() == 2, "cannot multiply ", a, " by ", b);
  SlimTensor out = empty({a.size(0), b.size(1)}, a.dtype());
  matmul(ops::check_matmul(2, out, a, b, &addend, beta, alpha), {gelu ? Activation{Activation::Gelu} : kRelu});
  return out;
}

void int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b) { exact_product(out, a, b); }

SlimTensor weight_int8_mm(const SlimTensor& input, const SlimTensor& weight, const SlimTensor& scales) {
  const SlimTensor out = times_int8(contiguous_as(input, DType::Float32), transpose(weight, 0, 1));
  const SlimTensor factors = contiguous_as(scales, DType::Float32);
  auto* value = out.data<float>();
  for (int64_t row = 0; row < out.size(0); ++row) {
    for (const float factor : std::span(factors.data<float>(), factors.numel())) {
      *value++ *= factor;
    }
  }
  return to(out, input.dtype(), kCpu);
}

void scaled_mm(const ops::ScaledProduct& op) {
  constexpr DType kSums = DType::Float32;
  SlimTensor sums = empty(op.out.sizes(), kSums);
  matmul(ops::check_matmul(2, sums, to(op.a, DType::Float32, kCpu), to(op.b, DType::Float32, kCpu)));
  for (const SlimTensor* scales : {&op.a_scales, &op.b_scales}) {
    sums = scales->defined() ? elementwise({ops::Function::Multiply, {sums, *scales}, kSums, kSums}) : sums;
  }
  copy(op.out, op.bias.defined() ? elementwise({ops::Function::Add, {sums, op.bias, Scalar(1).operand()}, kSums, kSums})
                                 : sums);
}

void grouped_mm(const ops::GroupedProduct& op) {
  // The scales of a's rows start at `first`.
  const auto multiply = [&](int64_t group, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
                            int64_t first) {
    if (!op.a_scales.defined()) {
      matmul(ops::check_matmul(2, out, a, b));
      return;
    }
    const SlimTensor of_rows = narrow(select(op.a_scales, 0, group % op.a_scales.size(0)), 0, first, out.size(0));
    scaled_mm({out,
               a,
               b,
               expand(unsqueeze(of_rows, 1), out.sizes()),
               expand(select(op.b_scales, 0, group), out.sizes()),
               {}});
  };
  if (op.ragged == ops::GroupedProduct::None) {
    for (int64_t group = 0; group < op.out.size(0); ++group) {
      multiply(group, select(op.out, 0, group), select(op.a, 0, group), select(op.b, 0, group), 0);
    }
    return;
  }
  const bool rows = op.ragged == ops::GroupedProduct::Rows;
  const int64_t length = op.a.size(rows ? 0 : 1);
  int64_t begin = 0;
  for (int64_t group = 0; group < op.ends.numel(); ++group) {
    const int64_t end = op.ends.data<int32_t>()[group];
    require(end >= begin && end <= length, "offset ", group, " is ", end, ", but offsets must rise from 0 to at most ",
            length);
    const auto part = [&](const SlimTensor& tensor, int64_t dim) { return narrow(tensor, dim, begin, end - begin); };
    if (rows) {
      multiply(group, part(op.out, 0), part(op.a, 0), select(op.b, 0, group), begin);
    } else {
      multiply(group, select(op.out, 0, group), part(op.a, 1), part(op.b, 0), 0);
    }
    begin = end;
  }
  if (rows) {
    zero(narrow(op.out, 0, begin, length - begin));
  }
}

void int4_mm(const ops::Int4Product& op) {
  const int64_t columns = op.out.size(1);
  const int64_t depth = op.input.size(1);
  const int64_t per_step = op.words.size(3);
  const SlimTensor weight = empty({columns, depth}, DType::BFloat16);
  for (int64_t at = 0; at < op.words.numel(); ++at) {
    const int64_t lane = at / per_step % 32;
    const int64_t step = at / per_step / 32;
    const int64_t column = step / op.words.size(1) * 8 + lane / 4;
    const int64_t first = (step % op.words.size(1) * per_step + at % per_step) * ops::Int4Product::kWordDepth;
    const BFloat16* pair = op.scales.data<BFloat16>() + 2 * (first / op.group * columns + column);
    BFloat16* line = weight.data<BFloat16>() + column * depth + first + lane % 4 * 2;
    for (int i = 0; i < 8; ++i) {
      const auto code = static_cast<float>(op.words.data<uint32_t>()[at] >> 4 * i & 15);
      line[i % 4 * 8 + i / 4] = BFloat16((code - 8) * static_cast<float>(pair[0]) + static_cast<float>(pair[1]));
    }
  }
  matmul(ops::check_matmul(2, op.out, op.input, transpose(weight, 0, 1)));
}

}  // namespace slim::cpu
