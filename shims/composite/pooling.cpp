#include "entries/pooling.h"

#include "cpu/ops/pooling.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

SlimTensor average(DeviceType on, const ops::Pooling& op) {
  return pick(on, cpu::average_pool, cuda::average_pool)(op);
}
std::array<SlimTensor, 2> largest(DeviceType on, const ops::Pooling& op) {
  return pick(on, cpu::max_pool, cuda::max_pool)(op);
}

}  // namespace

SlimTensor avg_pool2d(DeviceType on, const SlimTensor& self, IntSpan kernel_size, IntSpan stride, IntSpan padding,
                      bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor_override) {
  return average(on, ops::sliding_windows(self, 2, kernel_size, stride, padding, Dims{1}, ceil_mode)
                         .averaged(count_include_pad, divisor_override));
}

SlimTensor avg_pool3d(DeviceType on, const SlimTensor& self, IntSpan kernel_size, IntSpan stride, IntSpan padding,
                      bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor_override) {
  return average(on, ops::sliding_windows(self, 3, kernel_size, stride, padding, Dims{1}, ceil_mode)
                         .averaged(count_include_pad, divisor_override)
                         .with_contiguous_result());
}

SlimTensor adaptive_avg_pool2d(DeviceType on, const SlimTensor& self, IntSpan output_size) {
  return average(on, ops::adaptive_windows(self, 2, output_size));
}

SlimTensor adaptive_avg_pool3d(DeviceType on, const SlimTensor& self, IntSpan output_size) {
  return average(on, ops::adaptive_windows(self, 3, output_size).with_contiguous_result());
}

std::array<SlimTensor, 2> max_pool2d_with_indices(DeviceType on, const SlimTensor& self, IntSpan kernel_size,
                                                  IntSpan stride, IntSpan padding, IntSpan dilation, bool ceil_mode) {
  return largest(on, ops::sliding_windows(self, 2, kernel_size, stride, padding, dilation, ceil_mode));
}

std::array<SlimTensor, 2> max_pool3d_with_indices(DeviceType on, const SlimTensor& self, IntSpan kernel_size,
                                                  IntSpan stride, IntSpan padding, IntSpan dilation, bool ceil_mode) {
  return largest(on, ops::sliding_windows(self, 3, kernel_size, stride, padding, dilation, ceil_mode));
}

std::array<SlimTensor, 2> adaptive_max_pool2d(DeviceType on, const SlimTensor& self, IntSpan output_size) {
  return largest(on, ops::adaptive_windows(self, 2, output_size));
}

std::array<SlimTensor, 2> adaptive_max_pool3d(DeviceType on, const SlimTensor& self, IntSpan output_size) {
  return largest(on, ops::adaptive_windows(self, 3, output_size).with_contiguous_result());
}

}  // namespace slim::composite
