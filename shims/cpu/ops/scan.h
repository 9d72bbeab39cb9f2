// Cumulative operators. Their results are contiguous.
#pragma once

#include "core/ops/running.h"
#include "core/ops/scan.h"

namespace slim::cpu {

SlimTensor cumsum(const ops::Scan& op);
// Of contiguous int64, float64 or complex128 with elements. `indices` gets the positions of extremes, if it is defined.
void scan_in_place(const ops::Scan& op, ops::Running running, const SlimTensor& values, const SlimTensor& indices);

// The positions of the elements that are not zero, as a row of indices for each.
SlimTensor nonzero(const SlimTensor& input);
// The first `size` rows of nonzero(), filled up with `fill`. Contiguous.
SlimTensor nonzero_static(const SlimTensor& input, int64_t size, int64_t fill);
// Each position of `repeats`, as often as it says.
SlimTensor repeat_interleave(const SlimTensor& repeats, std::optional<int64_t> output_size);

}  // namespace slim::cpu
