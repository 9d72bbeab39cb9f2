#include "cuda/ops/runs.h"

#include <algorithm>
#include <numeric>

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"

namespace slim::cuda {

bool is_in_runs(const SlimTensor& tensor, int64_t dim, int64_t run) {
  uint64_t bits = tensor.size(dim) | reinterpret_cast<uintptr_t>(tensor.bytes()) / tensor.item_size();
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    bits |= d != dim && tensor.size(d) > 1 ? tensor.stride(d) : 0;
  }
  return (tensor.stride(dim) == 1 || tensor.size(dim) == 1) && bits % run == 0;
}

SlimTensor empty_in_runs(const SlimTensor& like, int64_t dim, int64_t run, DType dtype) {
  Dims sizes = like.sizes();
  sizes[dim] = round_up(sizes[dim], run);
  Dims order(like.dim());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
  return empty_strided(sizes, strides_in_order(sizes, order), dtype, like.device());
}

SlimTensor in_runs(const SlimTensor& tensor, int64_t dim, int64_t run, DType dtype) {
  if (tensor.dtype() == dtype && is_in_runs(tensor, dim, run)) {
    return tensor;
  }
  SlimTensor padded = empty_in_runs(tensor, dim, run, dtype);
  if (padded.size(dim) != tensor.size(dim)) {
    zero(padded);
  }
  copy(narrow(padded, dim, 0, tensor.size(dim)), tensor);
  return padded;
}

}  // namespace slim::cuda
