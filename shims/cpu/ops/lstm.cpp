// The inputs of all steps meet their weight in one product. Each step then adds the hidden state's, in float32.
#include "core/blocked.h"
#include "core/packed.h"
#include "core/parallel.h"
#include "cpu/ops/layers.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/ops.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGates = 4;

SlimTensor as_float(const SlimTensor& tensor) { return to(tensor, DType::Float32, kCpu); }

// As [features, 4 * hidden]. A frozen model's weight is [1, 1, features, 4, hidden].
SlimTensor as_matrix(const SlimTensor& weight, int64_t features, int64_t hidden) {
  const Dims sizes =
      is_blocked(weight) && weight.dim() != 2 ? Dims{1, 1, features, kGates, hidden} : Dims{kGates * hidden, features};
  require(weight.sizes() == sizes, "expected a weight of sizes ", sizes, ", got ", weight);
  return as_float(weight.dim() == 2 ? transpose(weight, 0, 1) : reshape(weight, Dims{features, kGates * hidden}));
}

// One sequence's step. It spends `gates`.
void update(float* gates, float* cell, float* hidden, int64_t size) {
  const auto activate = [&](Activation::Kind kind, const float* from, int64_t count, float* to) {
    kernels_for(DType::Float32)
        .finish(reinterpret_cast<const std::byte*>(from), 0, 1, count,
                {.out = reinterpret_cast<std::byte*>(to), .out_stride = 0, .fusion = {{kind}}});
  };
  float* const forget = gates + size;
  float* const candidate = forget + size;
  float* const output = candidate + size;
  activate(Activation::Sigmoid, gates, 2 * size, gates);
  activate(Activation::Tanh, candidate, size, candidate);
  activate(Activation::Sigmoid, output, size, output);
  for (int64_t i = 0; i < size; ++i) {
    cell[i] = forget[i] * cell[i] + gates[i] * candidate[i];
  }
  activate(Activation::Tanh, cell, size, hidden);
  for (int64_t i = 0; i < size; ++i) {
    hidden[i] *= output[i];
  }
}

}  // namespace

std::array<SlimTensor, 3> lstm(const Lstm& op) {
  const DType dtype = op.input.dtype();
  require(op.input.dim() == 3 && kind_of(dtype) == DTypeKind::Float && item_size(dtype) <= 4,
          "the input must be [steps, batch, features] of floats no wider than float32, got ", op.input);
  const int64_t size = op.hidden_size;
  require(size > 0 && size <= INT32_MAX, "the hidden size cannot be ", size);
  const int64_t steps = op.input.size(0);
  const int64_t batch = op.input.size(1);
  const SlimTensor given_weight = as_matrix(op.hidden_weight, size, size);
  // Nothing writes it during this call, so all steps can share one packed copy.
  const SlimTensor hidden_weight = is_constant(given_weight) ? given_weight : as_constant(given_weight);
  const SlimTensor initial = as_float(reshape(op.hidden, Dims{batch, size}));
  const SlimTensor cell = empty({batch, size}, DType::Float32);
  copy(cell, reshape(op.cell, cell.sizes()));

  const SlimTensor bias = empty({kGates * size}, DType::Float32);
  zero(bias);
  for (const SlimTensor* given : {op.input_bias, op.hidden_bias}) {
    if (given != nullptr) {
      const SlimTensor part = contiguous_as(reshape(*given, bias.sizes()), DType::Float32);
      kernels_for(DType::Float32).add_row(part.bytes(), bias.numel(), 1, bias.bytes());
    }
  }
  const SlimTensor out = empty({steps, batch, size}, DType::Float32);
  const SlimTensor gates = empty({steps * batch, kGates * size}, DType::Float32);
  matmul(ops::check_matmul(2, gates, as_float(reshape(op.input, Dims{steps * batch, op.input.size(2)})),
                           as_matrix(op.input_weight, op.input.size(2), size), &bias, 1));

  const auto run_sequences = [&](int64_t first, int64_t end) {
    SlimTensor hidden = narrow(initial, 0, first, end - first);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t step = op.reverse ? steps - 1 - i : i;
      const SlimTensor sums = narrow(gates, 0, step * batch + first, end - first);
      matmul(ops::check_matmul(2, sums, hidden, hidden_weight, &sums, 1));
      hidden = narrow(select(out, 0, step), 0, first, end - first);
      constexpr int64_t kGrain = 512;
      parallel_for(end - first, kGrain / size, [&](int64_t begin, int64_t stop) {
        for (int64_t row = begin; row < stop; ++row) {
          update(sums.data<float>() + row * kGates * size, cell.data<float>() + (first + row) * size,
                 hidden.data<float>() + row * size, size);
        }
      });
    }
  };
  // Threads with enough sequences each need not meet after every step.
  constexpr int64_t kLeastSequences = 16;
  batch >= kLeastSequences* num_threads() ? parallel_for(batch, 1, run_sequences) : run_sequences(0, batch);
  const SlimTensor hidden = steps > 0 ? select(out, 0, op.reverse ? 0 : steps - 1) : initial;
  const auto state = [](const SlimTensor& values, const SlimTensor& like) {
    return copy_as(reshape(values, like.sizes()), contiguous_strides(like.sizes()), like.dtype(), kCpu);
  };
  return {to(out, dtype, kCpu), state(hidden, op.hidden), state(cell, op.cell)};
}

}  // namespace slim::cpu
