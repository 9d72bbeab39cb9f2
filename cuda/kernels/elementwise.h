// The parameters of the elementwise kernel, shared with the host.
#pragma once

#include "core/dtype_table.h"
#include "core/ops/functors.h"
#include "cuda/kernels/grid.h"

namespace slim::cuda {

struct ElementwiseParameters {
  static constexpr int kMostLoops = 16;
  static constexpr int kOperands = 3;
  struct Operand {
    const void* data;  // null for a value from the host, which is in `value` as the computed type
    alignas(16) unsigned char value[16];
    DType dtype;
  };
  struct Loop {
    int64_t size, strides[kOperands];
  };
  Operand operands[kOperands];
  void* out;  // dense, in the order of the loops
  int64_t count;
  DType out_type;
  ops::Function function;
  int loop_count;
  Loop loops[kMostLoops];  // innermost first
};

}  // namespace slim::cuda
