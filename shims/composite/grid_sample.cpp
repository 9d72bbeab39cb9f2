#include "entries/grid_sample.h"

#include "core/views.h"
#include "cpu/ops/grid_sample.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

// An image is a volume of depth 1.
SlimTensor sample(DeviceType on, int64_t axes, const SlimTensor& input, const SlimTensor& grid, ops::Sampling how) {
  require(input.dim() == axes + 2 && grid.dim() == axes + 2 && grid.size(0) == input.size(0) && grid.size(-1) == axes &&
              input.size(2) * input.size(3) * input.size(-1) > 0 && kind_of(input.dtype()) == DTypeKind::Float &&
              input.dtype() == grid.dtype(),
          "cannot sample ", input, " at ", grid);
  // On the CPU, libtorch finds positions in 16 bits too, and a model's results depend on that.
  how.steps = on == DeviceType::CPU ? input.dtype() : ops::computed_float(input.dtype());
  const auto kernel = pick(on, cpu::sample_volume, cuda::sample_volume);
  return axes == 3 ? kernel(input, grid, how)
                   : slim::select(kernel(slim::unsqueeze(input, 2), slim::unsqueeze(grid, 1), how), 2, 0);
}

}  // namespace

SlimTensor grid_sampler_3d(DeviceType on, const SlimTensor& input, const SlimTensor& grid, int64_t interpolation_mode,
                           int64_t padding_mode, bool align_corners) {
  require(interpolation_mode == 0 || interpolation_mode == 1, "a volume is sampled linearly (0) or at the nearest (1)");
  require(padding_mode >= 0 && padding_mode <= 2, "unknown mode of padding ", padding_mode);
  return sample(on, 3, input, grid,
                {interpolation_mode == 1, align_corners, static_cast<ops::Outside>(padding_mode), {}});
}

SlimTensor cudnn_grid_sampler(DeviceType on, const SlimTensor& self, const SlimTensor& grid) {
  return sample(on, 2, self, grid,
                {.nearest = false, .align_corners = true, .outside = ops::Outside::Zeros, .steps = {}});
}

}  // namespace slim::composite
