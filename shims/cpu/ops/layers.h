// Whole layers.
#pragma once

#include "core/ops/cells.h"
#include "core/ops/embedding_bag.h"

namespace slim::cpu {

std::array<SlimTensor, 4> embedding_bag(const ops::EmbeddingBag& op);
// A copy of the table in which each indexed row is scaled down, if need be, to that norm.
SlimTensor embedding_renorm(const SlimTensor& self, const SlimTensor& indices, double max_norm, double norm_type);
// The indexed rows of a table whose rows are codes of 8 or 4 bits, then a scale and a bias, as float32. A negative
// index gives zeros.
SlimTensor dequantized_rows(const SlimTensor& table, const SlimTensor& indices, int bits);
void step_cell(const ops::Cell& op);

// One direction of one layer. The gates are in the order input, forget, cell, output.
struct Lstm {
  const SlimTensor& input;                         // [steps, batch, features]
  const SlimTensor &input_weight, &hidden_weight;  // [4 * hidden, features] and [4 * hidden, hidden]
  const SlimTensor *input_bias, *hidden_bias;      // [4 * hidden], or both null
  const SlimTensor &hidden, &cell;                 // batch * hidden elements
  int64_t hidden_size;
  bool reverse;
};
// The hidden state of every step, and the last hidden and cell states. All are contiguous.
std::array<SlimTensor, 3> lstm(const Lstm& op);

}  // namespace slim::cpu
