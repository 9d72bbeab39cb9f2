#include "cuda/kernels/random.h"

#include "core/copy.h"
#include "core/ops/random.h"
#include "cuda/kernels/grid.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(random)

SlimTensor rand(IntSpan sizes, DType dtype, Device device) {
  const Operation operation(device.index);
  const int digits = ops::significand_digits(dtype);
  SlimTensor out = empty(sizes, dtype, operation.device());
  if (const int64_t count = out.numel(); count != 0) {
    random_kernels().launch(operation, "random_fractions", {blocks_for(count, kThreads), kThreads},
                            FractionParameters{out.bytes(), count, ops::reserve_random(count), dtype, digits});
  }
  return out;
}

void randint(const SlimTensor& out, int64_t low, int64_t high) {
  const Operation operation({&out});
  ops::check_randint(out, low, high);
  const int64_t count = out.numel();
  if (count == 0) {
    return;
  }
  const bool direct = out.dtype() == DType::Int64 && out.is_contiguous();
  const SlimTensor drawn = direct ? out : empty(out.sizes(), DType::Int64, out.device());
  random_kernels().launch(operation, "random_integers", {blocks_for(count, kThreads), kThreads},
                          IntegerParameters{drawn.data<int64_t>(), count, ops::reserve_random(count), low, high});
  if (!direct) {
    copy(out, drawn);
  }
}

}  // namespace slim::cuda
