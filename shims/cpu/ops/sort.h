// Operators that order elements or search ordered ones. NaN is larger than any number.
#pragma once

#include "core/ops/histogram.h"
#include "core/ops/sort.h"

namespace slim::cpu {

// The values and their indices.
std::array<SlimTensor, 2> sort(const ops::Sort& op);

// Where each of `values` would go in its line of `sequence`: before equal elements, or with `right` after them.
// A vector serves all values. Both have one dtype. The result is contiguous.
SlimTensor searchsorted(const SlimTensor& sequence, const SlimTensor& values, bool right, DType out_dtype);
// Adds 1 to the count of each value's bin.
void count_in_bins(const SlimTensor& counts, const SlimTensor& input, const ops::Bins& bins);

}  // namespace slim::cpu
