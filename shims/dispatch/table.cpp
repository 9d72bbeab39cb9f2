#include "dispatch/table.h"

#include "core/blocked.h"
#include "core/replay.h"

namespace slim::dispatcher {
namespace {

void check_tensor(Parameter parameter, DeviceType on, const SlimTensor& tensor) {
  require(parameter.has(kAnywhere) || tensor.device().type == on, "expected a tensor on ", Device{on, -1}, ", got ",
          tensor, " on ", tensor.device());
  require(parameter.has(kBlocked) || !is_blocked(tensor), tensor,
          " has the mkldnn layout, which only the weight of a fused operator may have");
  // A misaligned access would ruin the process's CUDA context.
  require(tensor.device().is_cpu() || reinterpret_cast<uintptr_t>(tensor.bytes()) % tensor.item_size() == 0,
          "the address of ", tensor, " is not a multiple of its element size");
}

std::span<const Value> one_or_all(const Value& value) {
  return value.kind == SLIM_VALUE_LIST ? items_of(value) : std::span(&value, 1);
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto drop = [&](std::string_view prefix) {
    const bool found = name.starts_with(prefix);
    name.remove_prefix(found ? prefix.size() : 0);
    return found;
  };
  const bool is_shim = drop("aoti_torch_");
  if (is_shim && !drop("cpu_") && !drop("cuda_")) {
    drop("aten_");
  }
  const auto found =
      std::ranges::find_if(operators(), [&](const Operator& op) { return name == (is_shim ? op.shim : op.name()); });
  return found != operators().end() ? &*found : nullptr;
}

std::optional<DeviceType> device_of_shim(std::string_view name) {
  return name.starts_with("aoti_torch_cpu_")    ? std::optional(DeviceType::CPU)
         : name.starts_with("aoti_torch_cuda_") ? std::optional(DeviceType::CUDA)
                                                : std::nullopt;
}

DeviceType device_of(const Operator& op, const Value* arguments) {
  std::optional<DeviceType> first;
  for (size_t at = 0; at < op.parameters.size(); ++at) {
    const Parameter parameter = op.parameters[at];
    for (const Value& given : one_or_all(arguments[at])) {
      if (parameter.kind == Kind::Device && given.kind == SLIM_VALUE_TEXT) {
        return std::string_view(given.text).starts_with("cuda") ? DeviceType::CUDA : DeviceType::CPU;
      }
      if (given.kind == SLIM_VALUE_TENSOR && first != DeviceType::CUDA && (!first || parameter.has(kAnywhere))) {
        first = given.tensor->tensor.device().type;
      }
    }
  }
  return first.value_or(DeviceType::CPU);
}

void invoke(const Operator& op, DeviceType on, const Value* arguments, Results& results) {
  for (size_t at = 0; at < op.parameters.size(); ++at) {
    for (const Value& given : op.parameters[at].kind == Kind::Tensor ? one_or_all(arguments[at]) : std::span<Value>()) {
      if (given.kind == SLIM_VALUE_TENSOR) {
        check_tensor(op.parameters[at], on, given.tensor->tensor);
      }
    }
  }
  if (op.on(on) == Served::Native) [[likely]] {
    op.run({on, arguments}, results);
  } else {
    note_host_work(concat("calls ", op.name(), " on the host"));
    invoke_on_host(op, arguments, results);
  }
}

}  // namespace slim::dispatcher
