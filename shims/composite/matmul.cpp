#include "entries/matmul.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/parts.h"
#include "core/views.h"
#include "cpu/ops/ops.h"
#include "cuda/ops/ops.h"
#include "entries/elementwise.h"

namespace slim::composite {
namespace {

// Refuses factors that the dtype cannot hold.
void require_fit(std::initializer_list<Scalar> factors, DType dtype) {
  for (const Scalar& factor : factors) {
    if (!factor.is_double() || (factor.real() != 0 && factor.real() != 1)) {
      factor.element(dtype);
    }
  }
}

// out = alpha * (a × b) + beta * addend, for two matrices or two batches.
void multiply(DeviceType on, int64_t rank, const SlimTensor& out, const SlimTensor& a, const SlimTensor& b,
              const SlimTensor* addend = nullptr, Scalar beta = 0, Scalar alpha = 1) {
  const bool complex = ops::is_complex(a);
  if (!complex) {
    require_fit({alpha, beta},
                kind_of(a.dtype()) == DTypeKind::Float && a.item_size() < 4 ? DType::Float32 : a.dtype());
  }
  if (!complex && (kind_of(a.dtype()) == DTypeKind::Float || (alpha.is_double() && beta.is_double()))) [[likely]] {
    const ops::Matmul op = ops::check_matmul(rank, out, a, b, addend, beta.real(), alpha.real());
    on == DeviceType::CPU ? cpu::matmul(op) : cuda::matmul(op);
    return;
  }
  // The kernels take neither complex numbers nor factors of more than 53 bits.
  const bool adds = !beta.is_double() || beta.real() != 0;
  const ops::Matmul op = ops::check_matmul(rank, out, a, b, addend, adds ? 1 : 0);
  SlimTensor sums = empty(out.sizes(), out.dtype(), out.device());
  if (complex) {  // four real products
    const std::array left{clone(ops::part_of(a, 0)), clone(ops::part_of(a, 1))};
    const std::array right{clone(ops::part_of(b, 0)), clone(ops::part_of(b, 1))};
    const SlimTensor real = empty(out.sizes(), left[0].dtype(), out.device());
    for (const int part : {0, 1}) {
      multiply(on, rank, real, left[0], right[part]);
      multiply(on, rank, real, left[1], right[1 - part], &real, 1, part == 0 ? -1 : 1);
      copy(ops::part_of(sums, part), real);
    }
  } else {
    multiply(on, rank, sums, a, b);
  }
  sums = alpha.is_double() && alpha.real() == 1 ? sums : mul_tensor(on, sums, alpha.element(out.dtype()));
  copy(out, op.addend.defined() ? add_tensor(on, sums, op.addend, beta.kind() == DTypeKind::Bool ? 1 : beta) : sums);
}

SlimTensor product(DeviceType on, int64_t rank, const SlimTensor& a, const SlimTensor& b,
                   const SlimTensor* addend = nullptr, Scalar beta = 0, Scalar alpha = 1) {
  require(a.dim() == rank && b.dim() == rank, "cannot multiply ", a, " by ", b);
  SlimTensor out = empty(ops::joined(ops::leading_sizes(a, 1), Dims{b.size(-1)}), a.dtype(), a.device());
  multiply(on, rank, out, a, b, addend, beta, alpha);
  return out;
}

}  // namespace

void mm_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& out) {
  multiply(on, 2, out, self, mat2);
}

void bmm_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& out) {
  multiply(on, 3, out, self, mat2);
}

void addmm_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat1, const SlimTensor& mat2, Scalar beta,
               Scalar alpha, const SlimTensor& out) {
  multiply(on, 2, out, mat1, mat2, &self, beta, alpha);
}

void baddbmm_out(DeviceType on, const SlimTensor& self, const SlimTensor& batch1, const SlimTensor& batch2, Scalar beta,
                 Scalar alpha, const SlimTensor& out) {
  multiply(on, 3, out, batch1, batch2, &self, beta, alpha);
}

SlimTensor addmm_activation(DeviceType, const SlimTensor& self, const SlimTensor& mat1, const SlimTensor& mat2,
                            Scalar beta, Scalar alpha, bool use_gelu) {
  return cpu::addmm_activation(self, mat1, mat2, beta.real(), alpha.real(), use_gelu);
}

SlimTensor addmv(DeviceType on, const SlimTensor& self, const SlimTensor& mat, const SlimTensor& vec, Scalar beta,
                 Scalar alpha) {
  require(mat.dim() == 2 && vec.dim() == 1 && self.dim() <= 1, "cannot multiply ", mat, " by ", vec, " and add ", self);
  require_fit({alpha, beta}, mat.dtype());
  SlimTensor out = empty({mat.size(0)}, mat.dtype(), mat.device());
  addmm_out(on, self, unsqueeze(vec, 0), transpose(mat, 0, 1), beta, alpha, unsqueeze(out, 0));
  return out;
}

SlimTensor addbmm(DeviceType on, const SlimTensor& self, const SlimTensor& batch1, const SlimTensor& batch2,
                  Scalar beta, Scalar alpha) {
  require(
      batch1.dim() == 3 && batch2.dim() == 3 && batch1.size(0) == batch2.size(0) && batch1.size(2) == batch2.size(1),
      "cannot multiply ", batch1, " by ", batch2);
  const int64_t depth = batch2.size(0) * batch2.size(1);
  SlimTensor out = empty({batch1.size(1), batch2.size(2)}, batch1.dtype(), batch1.device());
  addmm_out(on, self, reshape(transpose(batch1, 0, 1), Dims{out.size(0), depth}),
            reshape(batch2, Dims{depth, out.size(1)}), beta, alpha, out);
  return out;
}

void int_mm_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& out) {
  ops::check_int_mm(out, self, mat2);
  pick(on, cpu::int_mm, cuda::int_mm)(out, self, mat2);
}

SlimTensor weight_int8pack_mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& scales) {
  ops::ScaledProduct op = ops::check_int8_weight_mm(self, mat2, scales);
  if (on == DeviceType::CPU) {
    return cpu::weight_int8_mm(self, mat2, scales);
  }
  op.out = empty(op.b_scales.sizes(), self.dtype(), self.device());
  cuda::scaled_mm(op);
  return op.out;
}

SlimTensor weight_int4pack_mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, int64_t qGroupSize,
                              const SlimTensor& qScaleAndZeros) {
  const ops::Int4Product op = ops::check_int4_mm(self, mat2, qGroupSize, qScaleAndZeros);
  pick(on, cpu::int4_mm, cuda::int4_mm)(op);
  return op.out;
}

void mm_dtype_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, DType out_dtype,
                  const SlimTensor& out) {
  ops::check_product(out, self, mat2, out_dtype);
  if (out_dtype == self.dtype()) {
    mm_out(on, self, mat2, out);
    return;
  }
  require(out_dtype == DType::Float32 && self.dtype() == mat2.dtype() &&
              (self.dtype() == DType::Float16 || self.dtype() == DType::BFloat16),
          "cannot multiply ", self, " by ", mat2, " into ", out_dtype);
  pick(on, cpu::scaled_mm, cuda::scaled_mm)({out, self, mat2, {}, {}, {}});
}

void mm_plus_mm_out(DeviceType on, const SlimTensor& a, const SlimTensor& b, const SlimTensor& c, const SlimTensor& d,
                    const SlimTensor& out) {
  ops::check_matmul(2, out, c, d);
  const auto kept = [&](const SlimTensor& factor) { return may_overlap(out, factor) ? clone(factor) : factor; };
  const SlimTensor left = kept(c);
  const SlimTensor right = kept(d);
  mm_out(on, a, b, out);
  addmm_out(on, out, left, right, 1, 1, out);
}

void scaled_mm_out(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& scale_a,
                   const SlimTensor& scale_b, const SlimTensor* bias, const SlimTensor* scale_result,
                   std::optional<DType> out_dtype, bool, const SlimTensor& out) {
  pick(on, cpu::scaled_mm, cuda::scaled_mm)(
      ops::check_scaled_mm(out, self, mat2, scale_a, scale_b, bias, scale_result, out_dtype.value_or(out.dtype())));
}

SlimTensor scaled_mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& scale_a,
                     const SlimTensor& scale_b, const SlimTensor* bias, const SlimTensor* scale_result,
                     std::optional<DType> out_dtype, bool use_fast_accum) {
  require(self.dim() == 2 && mat2.dim() == 2, "cannot multiply ", self, " by ", mat2);
  SlimTensor out = empty({self.size(0), mat2.size(1)}, out_dtype.value_or(self.dtype()), self.device());
  scaled_mm_out(on, self, mat2, scale_a, scale_b, bias, scale_result, out_dtype, use_fast_accum, out);
  return out;
}

SlimTensor grouped_mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor* offs,
                      const SlimTensor* bias, std::optional<DType> out_dtype) {
  const ops::GroupedProduct op = ops::check_grouped_mm(self, mat2, offs, bias, out_dtype);
  if (op.ragged == ops::GroupedProduct::None) {
    bmm_out(on, op.a, op.b, op.out);
  } else {
    pick(on, cpu::grouped_mm, cuda::grouped_mm)(op);
  }
  return op.result;
}

SlimTensor scaled_grouped_mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2, const SlimTensor& scale_a,
                             const SlimTensor& scale_b, const SlimTensor* offs, const SlimTensor* bias,
                             const SlimTensor* scale_result, std::optional<DType> out_dtype, bool) {
  const ops::GroupedProduct op =
      ops::check_scaled_grouped_mm(self, mat2, scale_a, scale_b, offs, bias, scale_result, out_dtype);
  pick(on, cpu::grouped_mm, cuda::grouped_mm)(op);
  return op.result;
}

SlimTensor mm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2) { return product(on, 2, self, mat2); }
SlimTensor bmm(DeviceType on, const SlimTensor& self, const SlimTensor& mat2) { return product(on, 3, self, mat2); }

SlimTensor addmm(DeviceType on, const SlimTensor& self, const SlimTensor& mat1, const SlimTensor& mat2, Scalar beta,
                 Scalar alpha) {
  return product(on, 2, mat1, mat2, &self, beta, alpha);
}

SlimTensor baddbmm(DeviceType on, const SlimTensor& self, const SlimTensor& batch1, const SlimTensor& batch2,
                   Scalar beta, Scalar alpha) {
  return product(on, 3, batch1, batch2, &self, beta, alpha);
}

SlimTensor matmul(DeviceType on, const SlimTensor& self, const SlimTensor& other) {
  require(self.dim() > 0 && other.dim() > 0, "cannot multiply ", self, " by ", other);
  const SlimTensor a = self.dim() > 1 ? self : unsqueeze(self, 0);
  const SlimTensor b = other.dim() > 1 ? other : unsqueeze(other, 1);
  const Dims batch = ops::broadcast_sizes(ops::leading_sizes(a, 2), ops::leading_sizes(b, 2));
  const int64_t count = checked_extent(batch, Dims(batch.size())).numel;
  const auto stacked = [&](const SlimTensor& tensor) {
    const SlimTensor whole = expand(tensor, ops::joined(batch, Dims{tensor.size(-2), tensor.size(-1)}));
    return reshape(whole, Dims{count, tensor.size(-2), tensor.size(-1)});
  };
  const SlimTensor out =
      b.dim() == 2 ? mm(on, reshape(a, Dims{count * a.size(-2), a.size(-1)}), b) : bmm(on, stacked(a), stacked(b));
  const Dims sizes = self.dim() > 1 ? ops::joined(batch, Dims{a.size(-2)}) : batch;
  return reshape(out, other.dim() > 1 ? ops::joined(sizes, Dims{b.size(-1)}) : sizes);
}

SlimTensor dot(DeviceType on, const SlimTensor& self, const SlimTensor& tensor) {
  require(self.dim() == 1 && tensor.dim() == 1, "expected two vectors, got ", self, " and ", tensor);
  return matmul(on, self, tensor);
}

}  // namespace slim::composite
