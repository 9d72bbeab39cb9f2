// The arguments of scaled dot-product attention, checked, and the layout of its results, for any device.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// softmax(scale * query × keyᵀ + mask) × value, on tensors of [batch, heads, sequence, depth].
// Consecutive query heads share a key head. A query whose keys are all masked gives zeros.
struct Attention {
  const SlimTensor& query;
  const SlimTensor& key;
  const SlimTensor& value;
  SlimTensor mask;  // expanded to [batch, heads, queries, keys], or undefined
  bool causal;      // query i sees the keys up to i
  double scale;

  // Uninitialised results, with the strides of libtorch's flash attention.
  SlimTensor empty_output() const;
  SlimTensor empty_logsumexp() const;
};

Attention check_attention(const SlimTensor& query, const SlimTensor& key, const SlimTensor& value, double dropout,
                          bool causal, const SlimTensor* mask, std::optional<double> scale);

}  // namespace slim::ops
