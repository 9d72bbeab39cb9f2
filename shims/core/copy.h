// Copying and everything made of it, for any device.
#pragma once

#include "core/tensor.h"

namespace slim {

// Broadcasts src to dst's sizes and converts it to dst's dtype. The two may overlap.
void copy(const SlimTensor& dst, const SlimTensor& src, bool non_blocking = false);
void zero(const SlimTensor& dst);

// A new tensor with src's elements in the given layout.
SlimTensor copy_as(const SlimTensor& src, IntSpan strides, DType dtype, Device device);
// A dense copy that keeps the order of the dimensions.
SlimTensor clone(const SlimTensor& src);
// A copy with exactly the same strides, gaps and broadcasts included.
SlimTensor clone_preserve_strides(const SlimTensor& src);
// These return src itself when it is already as asked.
SlimTensor contiguous(const SlimTensor& src);
SlimTensor to(const SlimTensor& src, DType dtype, Device device);

// The loops of a copy: dimensions of size 1 dropped, the rest sorted by the destination's strides and
// merged where both sides allow. Innermost first, with at least one dimension; strides are in elements.
struct CopyLoops {
  Dims sizes, dst_strides, src_strides;
};
CopyLoops copy_loops(const SlimTensor& dst, const SlimTensor& src);

}  // namespace slim
