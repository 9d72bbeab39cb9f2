// What the operators' functions share. Each serves one row of the table, for any device: it checks its arguments, and
// calls the device's kernel or other operators.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/scalar.h"

namespace slim::composite {

// The kernel for a device.
template <class Kernel>
Kernel* pick(DeviceType on, Kernel* cpu, std::type_identity_t<Kernel>* cuda) {
  return on == DeviceType::CPU ? cpu : cuda;
}

// The arguments with which an operator is told what kind of tensor to make.
struct TensorOptions {
  std::optional<DType> dtype;
  std::optional<Device> device;
  DeviceType on = DeviceType::CPU;

  // Contiguous. By default it is on the current device of the operator's type.
  SlimTensor empty(IntSpan sizes, DType default_dtype, std::optional<Device> default_device = {}) const;
  SlimTensor empty_like(const SlimTensor& like, std::optional<int64_t> memory_format = {}) const;
};

}  // namespace slim::composite
