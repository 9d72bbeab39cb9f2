#include "runner/weights.h"

#include "core/blocked.h"
#include "core/copy.h"
#include "core/packed.h"
#include "core/views.h"

namespace slim::runner {
namespace {

constexpr size_t kMostNamed = 12;

std::string some_of(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) {
    text += concat(i == 0 ? "'" : ", '", names[i], "'");
  }
  return names.size() > kMostNamed ? concat(text, " and ", names.size() - kMostNamed, " more") : text;
}

Replacement replacement(NamedWeight& weight, const SlimTensor& tensor) {
  return {&weight, OwnedHandle(new_handle(weight.written ? tensor : as_constant(tensor)))};
}

}  // namespace

std::vector<std::string> Weights::names() const {
  std::vector<std::string> result;
  for (const NamedWeight& weight : all) {
    if (std::ranges::find(result, weight.original_name) == result.end()) {
      result.push_back(weight.original_name);
    }
  }
  return result;
}

const NamedWeight& Weights::named(std::string_view original_name) const {
  const auto found = std::ranges::find(all, original_name, &NamedWeight::original_name);
  if (found == all.end()) {
    fail(ErrorKind::Input, "it has no weight named '", original_name, "'; it has ",
         all.empty() ? "none" : some_of(names()));
  }
  return *found;
}

const NamedWeight* Weights::state() const {
  const auto found = std::ranges::find_if(all, &NamedWeight::written);
  return found != all.end() ? &*found : nullptr;
}

std::vector<Replacement> Weights::share(std::span<const NamedTensor> given, Device device) {
  std::vector<Replacement> result;
  std::vector<std::string> missing;
  for (NamedWeight& weight : all) {
    const auto found = std::ranges::find(given, weight.original_name, &NamedTensor::name);
    if (weight.handle) {
      continue;
    }
    if (found == given.end()) {
      missing.push_back(weight.original_name);
      continue;
    }
    const SlimTensor& tensor = found->tensor;
    require(tensor.device().is_cpu() || tensor.device() == device, "the weight '", found->name, "' is on ",
            tensor.device(), ", and the model on ", device);
    const bool needs_copy = weight.written && tensor.storage()->read_only();
    result.push_back(replacement(weight, needs_copy ? clone_preserve_strides(tensor) : tensor));
  }
  if (!missing.empty()) {
    fail(ErrorKind::Input, "these weights are not in the package, and were not given: ", some_of(missing));
  }
  return result;
}

std::vector<Replacement> Weights::copy(std::span<const NamedTensor> given) {
  for (const auto& [name, tensor] : given) {
    const SlimTensor& old = named(name).handle->tensor;
    require(tensor.dtype() == old.dtype() && tensor.sizes() == old.sizes(), "the weight '", name, "' is ", old,
            ", got ", tensor);
  }
  std::vector<Replacement> result;
  for (NamedWeight& weight : all) {
    const auto found = std::ranges::find(given, weight.original_name, &NamedTensor::name);
    if (found != given.end()) {
      const SlimTensor& old = weight.handle->tensor;
      const SlimTensor fresh = empty_strided(old.sizes(), old.strides(), old.dtype(), old.device());
      slim::copy(without_broadcasts(fresh, old.strides()), without_broadcasts(found->tensor, old.strides()));
      if (is_blocked(old)) {
        mark_blocked(fresh);
      }
      result.push_back(replacement(weight, fresh));
    }
  }
  return result;
}

}  // namespace slim::runner
