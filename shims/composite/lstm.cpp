#include "entries/lstm.h"

#include "cpu/ops/layers.h"

namespace slim::composite {

std::array<SlimTensor, 4> mkldnn_rnn_layer(DeviceType, const SlimTensor& input, const SlimTensor& weight0,
                                           const SlimTensor& weight1, const SlimTensor& weight2,
                                           const SlimTensor& weight3, const SlimTensor& hx_, const SlimTensor& cx_,
                                           bool reverse, IntSpan batch_sizes, int64_t mode, int64_t hidden_size,
                                           int64_t, bool has_biases, bool, bool, bool) {
  constexpr int64_t kLstm = 2;
  if (mode != kLstm || !batch_sizes.empty()) {
    fail(ErrorKind::Unsupported, "only an LSTM on unpacked sequences is supported, got mode ", mode);
  }
  auto [out, hidden, cell] = cpu::lstm({input, weight0, weight1, has_biases ? &weight2 : nullptr,
                                        has_biases ? &weight3 : nullptr, hx_, cx_, hidden_size, reverse});
  return {out, hidden, cell, empty({0}, DType::UInt8)};
}

}  // namespace slim::composite
