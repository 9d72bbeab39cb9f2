#include "cuda/kernels/resize.h"

#include "core/ops/elementwise.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(resize)

void resize(const ops::ResizePass& pass) {
  const Operation operation({&pass.input});
  resize_kernels().launch(
      operation, concat("resize_", ops::computed_float(pass.out.dtype())), thread_each(pass.out.numel()),
      ResizeParameters{pass.input.bytes(), pass.out.bytes(), pass.out.numel(), pass.inputs, pass.outputs, pass.inner,
                       pass.scale, pass.input.dtype(), pass.out.dtype(), pass.filter});
}

}  // namespace slim::cuda
