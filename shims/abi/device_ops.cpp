// The operators whose names hold no device: the output's device picks the kernel.
#include "abi/cuda_operands.h"
#include "core/blocked.h"
#include "cpu/indexing.h"
#include "cuda/ops/ops.h"
#include "slimtensor/ops.h"

using namespace slim;
using namespace slim::abi;

namespace {

struct Kernels {
  decltype(&cuda::index_put) index_put;
  decltype(&cuda::scatter) scatter;
};

Kernels kernels_for(const SlimTensor& out) {
  if (out.device().is_cpu()) {
    return {cpu::index_put, cpu::scatter};
  }
  return {cuda::index_put, cuda::scatter};
}

const SlimTensor& beside(AtenTensorHandle out, AtenTensorHandle handle) {
  unwrap_on(unwrap(out).device().type, handle);
  return unwrap_aligned(handle);
}

void scatter(AtenTensorHandle out, AtenTensorHandle self, int64_t dim, AtenTensorHandle index, AtenTensorHandle src,
             ops::Reduce reduce, bool include_self) {
  const Kernels kernels = kernels_for(unwrap(out));
  kernels.scatter(ops::begin_scatter(unwrap_aligned(out), beside(out, self), dim, beside(out, index),
                                     readable(beside(out, src)), reduce, include_self));
}

}  // namespace

AOTITorchError aoti_torch_index_put_out(AtenTensorHandle out, AtenTensorHandle self, const AtenTensorHandle* indices,
                                        uint32_t num_indices, AtenTensorHandle values, bool accumulate) {
  return guarded([&] {
    kernels_for(unwrap(out))
        .index_put(unwrap_aligned(out), beside(out, self), index_list(indices, num_indices),
                   readable(unwrap_aligned(values)), accumulate);
  });
}

AOTITorchError aoti_torch_scatter_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim, AtenTensorHandle index,
                                      AtenTensorHandle src) {
  return guarded([&] { scatter(out, self, dim, index, src, ops::Reduce::Assign, true); });
}

AOTITorchError aoti_torch_scatter_reduce_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                             AtenTensorHandle index, AtenTensorHandle src, const char* reduce,
                                             int32_t include_self) {
  return guarded([&] {
    scatter(out, self, dim, index, src, ops::reduce_from_name(&deref(reduce, "the reduction")), include_self != 0);
  });
}
