// The operators that only view or copy elements, for any device. core/views.h has the simplest.
#pragma once

#include "core/tensor.h"

namespace slim::ops {

// As Python's slices: the ends count from the back when negative, and are clamped.
SlimTensor slice(const SlimTensor& self, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                 int64_t step);
// As slim::narrow, with a start that counts from the back when negative.
SlimTensor narrow_from_either_end(const SlimTensor& self, int64_t dim, int64_t start, int64_t length);
// Drops `dim` if its size is 1.
SlimTensor squeeze(const SlimTensor& self, int64_t dim);

// The same bytes as another dtype. If that has another size, the last dimension must be dense, and changes.
SlimTensor view_dtype(const SlimTensor& self, DType dtype);
// A complex number is a last dimension of size 2.
SlimTensor view_as_real(const SlimTensor& self);
SlimTensor view_as_complex(const SlimTensor& self);

// Channels-last if all the tensors are, else contiguous.
SlimTensor cat(std::span<const SlimTensor> tensors, int64_t dim);

}  // namespace slim::ops
