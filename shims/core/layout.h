// Arithmetic on sizes and strides, with no tensor involved.
#pragma once

#include <optional>

#include "core/dims.h"

namespace slim {

// Returns a dimension index in [0, rank), counting from the end when negative. A 0-d tensor accepts 0 and -1.
int64_t wrap_dim(int64_t dim, int64_t rank);
// The same where the dimension has to exist.
int64_t existing_dim(int64_t dim, int64_t rank);

struct Extent {
  int64_t numel;
  int64_t span;  // elements from the first to just past the last; 0 when numel is 0
};

// Checks that sizes and strides are not negative and that nothing overflows.
inline Extent checked_extent(IntSpan sizes, IntSpan strides) {
  require(sizes.size() == strides.size(), "sizes ", sizes, " and strides ", strides, " differ in length");
  Extent extent{1, 1};
  bool overflow = false;
  bool empty = false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    require(sizes[i] >= 0, "negative size in ", sizes);
    require(strides[i] >= 0, "negative stride in ", strides);
    int64_t reach = 0;
    empty |= sizes[i] == 0;
    overflow |= __builtin_mul_overflow(extent.numel, std::max<int64_t>(sizes[i], 1), &extent.numel);
    overflow |= __builtin_mul_overflow(sizes[i] - 1, strides[i], &reach);
    overflow |= __builtin_add_overflow(extent.span, reach, &extent.span);
  }
  require(!overflow, "sizes ", sizes, " with strides ", strides, " overflow 64 bits");
  return empty ? Extent{0, 0} : extent;
}

Dims contiguous_strides(IntSpan sizes);
// Dense strides that lay the dimensions out in `order`, outermost first.
Dims strides_in_order(IntSpan sizes, IntSpan order);
// Dense strides with dimension 1 innermost, for rank 3 and up.
Dims channels_last_strides(IntSpan sizes);
// Dense strides that keep the order of `strides`, as libtorch's preserve_format does.
Dims dense_strides_like(IntSpan sizes, IntSpan strides);
// The same for the result of several operands, each with these sizes; the first to order two dimensions decides.
Dims strides_following(IntSpan sizes, std::span<const Dims> operands);

// These ignore the strides of dimensions of size 1, and hold for every empty tensor.
bool is_contiguous(IntSpan sizes, IntSpan strides);
bool is_dense(IntSpan sizes, IntSpan strides);  // no gaps and no overlap, in some order of dimensions
bool same_layout(IntSpan sizes, IntSpan strides, IntSpan other_strides);

// Replaces a -1 in `sizes` so that they hold `numel` elements, and checks that they do.
Dims infer_sizes(IntSpan sizes, int64_t numel);
// The strides that show the same elements with `new_sizes`, if there are any.
std::optional<Dims> reshaped_strides(IntSpan sizes, IntSpan strides, IntSpan new_sizes);

}  // namespace slim
