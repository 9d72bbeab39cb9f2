#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(cells)

void step_cell(const ops::Cell& op) {
  const Operation operation({&op.state, &op.from_input, &op.from_hidden, given(op.input_bias), given(op.hidden_bias)});
  if (op.state.numel() != 0) {
    cells_kernels().launch(operation, "recurrent_cell", thread_each(op.state.numel()), op.gates());
  }
}

}  // namespace slim::cuda
