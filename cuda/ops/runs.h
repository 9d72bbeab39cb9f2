// Operands for kernels that load several adjacent elements at once.
#pragma once

#include "core/tensor.h"

namespace slim::cuda {

// Whether the tensor is made of aligned runs of `run` elements along `dim`.
bool is_in_runs(const SlimTensor& tensor, int64_t dim, int64_t run);
// An uninitialised tensor of such runs, with `dim` innermost and rounded up.
SlimTensor empty_in_runs(const SlimTensor& like, int64_t dim, int64_t run, DType dtype);
// A stride for a kernel. That of a dimension of size 1, or of an empty tensor, may be anything. It would misalign the
// addresses beyond the end, which must be aligned even where a copy only fills in zeros.
inline int64_t step_of(const SlimTensor& tensor, int64_t dim) {
  return tensor.size(dim) > 1 && tensor.numel() > 0 ? tensor.stride(dim) : 0;
}
// The tensor itself if it is in runs of that dtype, or else a copy that is filled up with zeros.
SlimTensor in_runs(const SlimTensor& tensor, int64_t dim, int64_t run, DType dtype);

}  // namespace slim::cuda
