#include "cuda/kernels/grid_sample.h"

#include "core/copy.h"
#include "cuda/launch.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(grid_sample)

SlimTensor sample_volume(const SlimTensor& input, const SlimTensor& grid, const ops::Sampling& sampling) {
  const Operation operation({&input, &grid});
  require(input.item_size() > 1, "cannot sample ", input, " on a GPU");
  SlimTensor out =
      empty({input.size(0), input.size(1), grid.size(1), grid.size(2), grid.size(3)}, input.dtype(), input.device());
  if (out.numel() == 0) {
    return out;
  }
  const SlimTensor points = contiguous(grid);
  const GridSampleParameters p{.input = input.bytes(),
                               .grid = points.bytes(),
                               .out = out.bytes(),
                               .dtype = input.dtype(),
                               .sampling = sampling,
                               .axes = static_cast<int>(grid.size(-1)),
                               .count = out.numel(),
                               .channels = input.size(1),
                               .points = grid.size(1) * grid.size(2) * grid.size(3),
                               .batch_stride = input.stride(0),
                               .channel_stride = input.stride(1),
                               .sizes = {input.size(4), input.size(3), input.size(2)},
                               .strides = {input.stride(4), input.stride(3), input.stride(2)}};
  const DType computed = ops::computed_float(input.dtype());
  grid_sample_kernels().launch(operation, concat("grid_sample_", computed), thread_each(p.count), p);
  return out;
}

}  // namespace slim::cuda
