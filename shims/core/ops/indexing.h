// The arguments of index, index_put, the scatters and nonzero, checked, for any device.
//
// The values of indices are left to the device, which checks each as it reads it.
#pragma once

#include <string_view>
#include <vector>

#include "core/scalar.h"
#include "core/tensor.h"

namespace slim::ops {

// Elements of a tensor that indices pick. The one at a position is `base`'s at that position, moved by
// index * stride elements for each axis.
struct Indexed {
  struct Axis {
    SlimTensor indices;         // int64, on base's device, expanded to base's sizes
    int64_t dim, size, stride;  // of the dimension that they index
  };
  SlimTensor base;
  std::vector<Axis> axes;
  bool wraps;  // a negative index counts from the end; otherwise it is out of range
};

[[noreturn]] void fail_out_of_range(int64_t index, int64_t dim, int64_t size);

// The uninitialised result of nonzero for `count` elements: int64[count, input.dim()], with dense columns.
SlimTensor nonzero_output(const SlimTensor& input, int64_t count);
// A device's nonzero, which turns masks into indices.
using Nonzero = SlimTensor (*)(const SlimTensor& input);

// One entry per leading dimension, or several for a mask. An undefined tensor keeps its dimension whole.
using IndexList = std::span<const SlimTensor>;

struct Gather {
  Indexed source;
  SlimTensor out;  // new, with the sizes of source.base, for the device to fill
};
Gather check_index(const SlimTensor& self, IndexList indices, Nonzero nonzero);

enum class Reduce : uint8_t { Assign, Sum, Product, Mean, Max, Min };
Reduce reduce_from_name(std::string_view name);

// Combines each of `values` into its element of `target`. Without `include_self`, an element that gets any value
// forgets its own. A mean of integers rounds down.
struct Scatter {
  SlimTensor out;     // what `target` picks from
  Indexed target;     // its indices do not overlap `out`
  SlimTensor values;  // with the sizes and dtype of target.base; they do not overlap `out` either
  Reduce reduce;
  bool include_self;
};

// Once the arguments have passed, these copy `self` to `out`, which may be the same tensor.
Scatter begin_index_put(const SlimTensor& out, const SlimTensor& self, IndexList indices, const SlimTensor& values,
                        bool accumulate, Nonzero nonzero);
Scatter begin_scatter(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                      const SlimTensor& src, Reduce reduce = Reduce::Assign, bool include_self = true);
Scatter begin_scatter(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index,
                      Scalar value);

}  // namespace slim::ops
