// Serves a GPU with the CPU's kernel.
#include "core/copy.h"
#include "dispatch/profile.h"
#include "dispatch/table.h"

namespace slim::dispatcher {
namespace {

class HostCopies {
 public:
  Value of(const Value& value, bool written) {
    if (value.kind == SLIM_VALUE_LIST) {
      std::vector<Value> items(value.count);
      std::ranges::transform(items_of(value), items.begin(), [&](const Value& item) { return of(item, written); });
      return arena_.list(std::move(items));
    }
    if (value.kind != SLIM_VALUE_TENSOR || value.tensor->tensor.device().is_cpu()) {
      return value;
    }
    const SlimTensor& tensor = value.tensor->tensor;
    device = device.value_or(tensor.device());
    require(tensor.device() == *device, "expected all tensors on ", *device, ", got ", tensor, " on ", tensor.device());
    const SlimTensor host = to(tensor, tensor.dtype(), kCpu);
    if (written) {
      require_writable(tensor);
      written_.emplace_back(tensor, host);
    }
    return arena_.tensor(host);
  }

  void write_back() const {
    for (const auto& [tensor, host] : written_) {
      copy(tensor, host);
    }
  }

  std::optional<Device> device;

 private:
  Arena arena_;
  std::vector<std::pair<SlimTensor, SlimTensor>> written_;
};

}  // namespace

void invoke_on_host(const Operator& op, const Value* arguments, Results& results) {
  OperatorTimer::mark_host();
  std::vector<Value> on_host(arguments, arguments + op.parameters.size());
  HostCopies copies;
  std::optional<Device> asked;
  for (size_t at = 0; at < on_host.size(); ++at) {
    const Parameter parameter = op.parameters[at];
    Value& argument = on_host[at];
    if (parameter.kind == Kind::Device) {
      asked = Arguments(DeviceType::CUDA, arguments).device(static_cast<int>(at));
      argument = {};
    } else if (parameter.kind == Kind::Tensor) {
      argument = copies.of(argument, parameter.has(kWritten));
    }
  }
  op.run({DeviceType::CPU, on_host.data()}, results);
  copies.write_back();
  asked = asked ? asked : copies.device;
  const Device device = asked ? *asked : device_from_codes(static_cast<int32_t>(DeviceType::CUDA), -1);
  for (const auto& [handle, integer] : results.all()) {
    if (handle && handle->tensor.defined()) {
      const SlimTensor& host = handle->tensor;
      assign_handle(handle.get(), copy_as(host, host.strides(), host.dtype(), device));
    }
  }
}

}  // namespace slim::dispatcher
