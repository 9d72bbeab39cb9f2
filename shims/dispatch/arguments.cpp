#include "dispatch/arguments.h"

#include "dispatch/schema.h"
#include "slimtensor/shim.h"

namespace slim::dispatcher {

std::vector<SlimTensor> Arguments::tensors(int at) const {
  std::vector<SlimTensor> list(all_[at].count);
  std::ranges::transform(items_of(all_[at]), list.begin(), [](const Value& item) {
    return item.kind == SLIM_VALUE_TENSOR ? item.tensor->tensor : SlimTensor();
  });
  return list;
}

Dims Arguments::integers(int at) const {
  Dims list(all_[at].count);
  std::ranges::transform(items_of(all_[at]), list.begin(), &Value::integer);
  return list;
}

std::vector<const double*> Arguments::real_pointers(int at) const {
  std::vector<const double*> list(all_[at].count);
  std::ranges::transform(items_of(all_[at]), list.begin(),
                         [](const Value& item) { return item.kind != SLIM_VALUE_NONE ? &item.real : nullptr; });
  return list;
}

std::optional<Device> Arguments::device(int at) const {
  if (all_[at].kind == SLIM_VALUE_NONE) {
    return std::nullopt;
  }
  const auto [type, index] = parse_device(text(at));
  return device_from_codes(type, index);
}

composite::TensorOptions Arguments::options(int at) const {
  if (const auto layout = optional_integer(at + 1); layout && *layout != aoti_torch_layout_strided()) {
    fail(ErrorKind::Unsupported, "only the strided layout is supported, got layout ", *layout);
  }
  return {optional_dtype(at), device(at + 2), on_};
}

void Results::add(SlimTensor tensor) {
  all_.at(count_).tensor.reset(new_handle(std::move(tensor)));
  ++count_;
}

}  // namespace slim::dispatcher
