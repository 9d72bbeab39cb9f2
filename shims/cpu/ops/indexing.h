// Operators that pick elements by indices or masks. Every index is checked against its dimension.
#pragma once

#include "core/ops/indexing.h"

namespace slim::cpu {

// `out` has the sizes and dtype of source.base.
void gather(const SlimTensor& out, const ops::Indexed& source);
// Fills `out`, which has the sizes of the int64 `indices`, with the elements of `input` that they pick along `dim`.
void gather_along(const SlimTensor& out, const SlimTensor& input, int64_t dim, const SlimTensor& indices);
SlimTensor index(const SlimTensor& self, ops::IndexList indices);

// Values that go to one element are applied in row-major order, so results do not vary. A bad index may leave `out`
// partly changed.
void scatter(const ops::Scatter& op);
void index_put(const SlimTensor& out, const SlimTensor& self, ops::IndexList indices, const SlimTensor& values,
               bool accumulate);

}  // namespace slim::cpu
