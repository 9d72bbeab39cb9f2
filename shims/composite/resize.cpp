#include "entries/resize.h"

#include "cpu/ops/pooling.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

using Factor = std::optional<double>;

SlimTensor resized(DeviceType on, ops::Filter filter, const SlimTensor& self, IntSpan sizes, bool align_corners,
                   Factor height, Factor width) {
  return ops::resize(pick(on, cpu::resize, cuda::resize), self, sizes, filter, align_corners, {height, width});
}

}  // namespace

SlimTensor upsample_bilinear2d_aa(DeviceType on, const SlimTensor& self, IntSpan output_size, bool align_corners,
                                  Factor scales_h, Factor scales_w) {
  return resized(on, ops::Filter::Linear, self, output_size, align_corners, scales_h, scales_w);
}

SlimTensor upsample_bicubic2d_aa(DeviceType on, const SlimTensor& self, IntSpan output_size, bool align_corners,
                                 Factor scales_h, Factor scales_w) {
  return resized(on, ops::Filter::Cubic, self, output_size, align_corners, scales_h, scales_w);
}

SlimTensor upsample_lanczos2d_aa(DeviceType on, const SlimTensor& self, IntSpan output_size, bool align_corners,
                                 Factor scales_h, Factor scales_w) {
  return resized(on, ops::Filter::Lanczos, self, output_size, align_corners, scales_h, scales_w);
}

}  // namespace slim::composite
