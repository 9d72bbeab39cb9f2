#include "entries/grid_sample.h"

#include "cpu/ops/grid_sample.h"

namespace slim::composite {

SlimTensor grid_sampler_3d(DeviceType, const SlimTensor& input, const SlimTensor& grid, int64_t interpolation_mode,
                           int64_t padding_mode, bool align_corners) {
  require(input.dim() == 5 && grid.dim() == 5 && grid.size(0) == input.size(0) && grid.size(-1) == 3 &&
              input.size(2) * input.size(3) * input.size(4) > 0 && kind_of(input.dtype()) == DTypeKind::Float &&
              input.dtype() == grid.dtype(),
          "cannot sample ", input, " at ", grid);
  require(interpolation_mode == 0 || interpolation_mode == 1, "a volume is sampled linearly (0) or at the nearest (1)");
  require(padding_mode >= 0 && padding_mode <= 2, "unknown mode of padding ", padding_mode);
  // On the CPU, libtorch finds positions in 16 bits too, and a model's results depend on that.
  const DType steps = serving_a_gpu ? DType::Float32 : input.dtype();
  return cpu::sample_volume(input, grid, interpolation_mode == 1, static_cast<cpu::Outside>(padding_mode),
                            align_corners, steps);
}

}  // namespace slim::composite
