#include "cuda/kernels/multinomial.h"

#include "core/copy.h"
#include "core/ops/random.h"
#include "core/views.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(multinomial)

SlimTensor multinomial(const ops::Multinomial& op) {
  const Operation operation({&op.weights});
  const int64_t rows = op.weights.size(0);
  SlimTensor out = empty({rows, op.samples}, DType::Int64, operation.device());
  if (rows == 0) {
    return out;
  }
  const SlimTensor weights = contiguous(op.weights);
  const SlimTensor wide = empty(weights.sizes(), DType::Float64, operation.device());
  const ops::RandomStream stream = ops::reserve_random(op.distinct ? wide.numel() : out.numel());
  multinomial_kernels().launch(
      operation, "multinomial_weights", thread_each(wide.numel()),
      WeightParameters{weights.bytes(), wide.data<double>(), wide.numel(), stream, weights.dtype(), op.distinct});
  if (op.distinct) {
    const auto [keys, winners] = sort(ops::check_topk(wide, op.samples, 1, true));
    multinomial_kernels().launch(operation, "multinomial_draws", thread_each(rows),
                                 DrawParameters{keys.data<double>(), nullptr, rows, 1, op.samples, stream});
    return winners;
  }
  const SlimTensor sums = cumsum(ops::check_scan(wide, 1, {}));
  multinomial_kernels().launch(
      operation, "multinomial_draws", thread_each(out.numel()),
      DrawParameters{sums.data<double>(), out.data<int64_t>(), out.numel(), op.samples, sums.size(1), stream});
  return out;
}

}  // namespace slim::cuda
