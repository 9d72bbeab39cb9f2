#include "core/layout.h"

#include <numeric>

namespace slim {
namespace {

bool has_no_elements(IntSpan sizes) { return std::ranges::find(sizes, 0) != sizes.end(); }

Dims identity_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t bound = std::max<int64_t>(rank, 1);
  require(dim >= -bound && dim < bound, "dimension ", dim, " is out of range for a tensor of rank ", rank);
  return dim < 0 ? dim + bound : dim;
}

int64_t existing_dim(int64_t dim, int64_t rank) {
  require(rank > 0, "a 0-d tensor has no dimension ", dim);
  return wrap_dim(dim, rank);
}

Dims strides_in_order(IntSpan sizes, IntSpan order) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    const bool overflow = __builtin_mul_overflow(stride, std::max<int64_t>(sizes[order[i]], 1), &stride);
    require(!overflow, "sizes ", sizes, " overflow 64 bits");
  }
  return strides;
}

Dims contiguous_strides(IntSpan sizes) { return strides_in_order(sizes, identity_order(sizes.size())); }

Dims channels_last_strides(IntSpan sizes) {
  Dims order = identity_order(sizes.size());
  order.erase(1);
  order.push_back(1);
  return strides_in_order(sizes, order);
}

Dims dense_strides_like(IntSpan sizes, IntSpan strides) {
  if (is_dense(sizes, strides)) {
    return strides;
  }
  const Dims operand = strides;
  return strides_following(sizes, {&operand, 1});
}

Dims strides_following(IntSpan sizes, std::span<const Dims> operands) {
  const auto compare = [&](int64_t a, int64_t b) {
    for (const Dims& strides : operands) {
      if (strides[a] != 0 && strides[b] != 0 && (strides[a] != strides[b] || sizes[a] > sizes[b])) {
        return strides[a] < strides[b] ? -1 : 1;
      }
    }
    return 0;
  };
  // An insertion sort, innermost first, in which a broadcast dimension says nothing about order.
  Dims order = identity_order(sizes.size());
  std::ranges::reverse(order);
  for (size_t next = 1; next < order.size(); ++next) {
    size_t moving = next;
    for (size_t earlier = next; earlier-- > 0;) {
      const int comparison = compare(order[earlier], order[moving]);
      if (comparison < 0) {
        break;
      }
      if (comparison > 0) {
        std::swap(order[earlier], order[moving]);
        moving = earlier;
      }
    }
  }
  std::ranges::reverse(order);
  return strides_in_order(sizes, order);
}

bool is_contiguous(IntSpan sizes, IntSpan strides) {
  int64_t expected = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] != 1 && strides[i] != expected) {
      return has_no_elements(sizes);
    }
    expected *= sizes[i];
  }
  return true;
}

bool is_dense(IntSpan sizes, IntSpan strides) {
  if (is_contiguous(sizes, strides)) {
    return true;
  }
  Dims order = identity_order(sizes.size());
  std::ranges::sort(order, {}, [&](int64_t dim) { return strides[dim]; });
  int64_t expected = 1;
  for (const int64_t dim : order) {
    if (sizes[dim] != 1 && strides[dim] != expected) {
      return false;
    }
    expected *= sizes[dim];
  }
  return true;
}

bool same_layout(IntSpan sizes, IntSpan strides, IntSpan other_strides) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != 1 && strides[i] != other_strides[i]) {
      return has_no_elements(sizes);
    }
  }
  return true;
}

Dims infer_sizes(IntSpan sizes, int64_t numel) {
  Dims result = sizes;
  int64_t* open = std::ranges::find(result, -1);
  if (open != result.end()) {
    *open = 1;
  }
  int64_t product = checked_extent(result, Dims(result.size())).numel;
  if (open != result.end()) {
    require(product != 0, "the -1 in ", sizes, " could be any size");
    *open = numel / product;
    product *= *open;
  }
  require(product == numel, "sizes ", sizes, " do not hold ", numel, " elements");
  return result;
}

std::optional<Dims> reshaped_strides(IntSpan sizes, IntSpan strides, IntSpan new_sizes) {
  if (is_contiguous(sizes, strides)) {
    return contiguous_strides(new_sizes);
  }
  // From the innermost dimension out, `run` elements at a step of `stride` are left to hand out.
  // A new dimension that needs more extends the run, which the next old dimension has to continue.
  Dims result(new_sizes.size());
  size_t old = sizes.size();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t i = new_sizes.size(); i-- > 0;) {
    while (run % new_sizes[i] != 0) {
      --old;
      if (run == 1) {
        stride = strides[old];
      } else if (sizes[old] != 1 && strides[old] != stride * run) {
        return std::nullopt;
      }
      run *= sizes[old];
    }
    result[i] = stride;
    stride *= new_sizes[i];
    run /= new_sizes[i];
  }
  return result;
}

}  // namespace slim
