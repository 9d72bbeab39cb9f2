#include "entries/cells.h"

#include "cpu/ops/layers.h"
#include "cuda/ops/ops.h"

namespace slim::composite {

std::array<SlimTensor, 3> thnn_fused_lstm_cell(DeviceType on, const SlimTensor& input_gates,
                                               const SlimTensor& hidden_gates, const SlimTensor& cx,
                                               const SlimTensor* input_bias, const SlimTensor* hidden_bias) {
  const ops::Cell op = ops::check_cell(ops::Cell::Lstm, input_gates, hidden_gates, cx, input_bias, hidden_bias);
  pick(on, cpu::step_cell, cuda::step_cell)(op);
  return {op.hidden, op.cell, op.saved};
}

std::array<SlimTensor, 2> thnn_fused_gru_cell(DeviceType on, const SlimTensor& input_gates,
                                              const SlimTensor& hidden_gates, const SlimTensor& hx,
                                              const SlimTensor* input_bias, const SlimTensor* hidden_bias) {
  const ops::Cell op = ops::check_cell(ops::Cell::Gru, input_gates, hidden_gates, hx, input_bias, hidden_bias);
  pick(on, cpu::step_cell, cuda::step_cell)(op);
  return {op.hidden, op.saved};
}

}  // namespace slim::composite
