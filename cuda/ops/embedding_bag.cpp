#include "cuda/kernels/embedding_bag.h"

#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(embedding_bag)

std::array<SlimTensor, 4> embedding_bag(const ops::EmbeddingBag& op) {
  const Operation operation({&op.weight, &op.indices, &op.offsets, op.sample_weights});
  const DType computed = ops::computed_float(op.weight.dtype());
  const Device device = operation.device();
  const int64_t width = op.weight.size(1);
  const SlimTensor indices = contiguous(to(op.indices, op.index_dtype, device));
  const SlimTensor offsets = contiguous(to(op.offsets, op.index_dtype, device));
  const SlimTensor factors = op.sample_weights != nullptr ? contiguous(*op.sample_weights) : SlimTensor();
  const SlimTensor out = empty({op.bags, width}, op.weight.dtype(), device);
  const SlimTensor bag_of = empty(indices.sizes(), op.index_dtype, device);
  const SlimTensor sizes = empty(offsets.sizes(), op.index_dtype, device);
  const SlimTensor winners = empty(op.mode == ops::EmbeddingBag::Max ? out.sizes() : Dims{0}, op.index_dtype, device);
  if (op.bags != 0) {
    embedding_bag_kernels().launch(
        operation, concat("embedding_bag_", computed), thread_each(op.bags * std::max<int64_t>(width, 1)),
        BagParameters{op.weight.bytes(), indices.bytes(), offsets.bytes(), factors.bytes(), out.bytes(), bag_of.bytes(),
                      sizes.bytes(), winners.bytes(), op.weight.size(0), width, op.weight.stride(0),
                      op.weight.stride(1), indices.numel(), offsets.numel(), op.bags, op.padding_index, out.dtype(),
                      op.index_dtype, op.mode == ops::EmbeddingBag::Mean});
  }
  return {out, bag_of, sizes, winners};
}

}  // namespace slim::cuda
