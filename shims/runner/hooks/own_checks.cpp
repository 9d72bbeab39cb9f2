#include "runner/hooks/own_checks.h"

#include <cstdlib>

#include "slimtensor/shim.h"

namespace slim::runner {
namespace {

const OwnChecks* current_checks() { return Call::current() != nullptr ? Call::current()->own_checks : nullptr; }

}  // namespace

OwnChecks::OwnChecks(const CheckedInputs& inputs, std::span<const AtenTensorHandle> slots, Call& call) : slots_(slots) {
  if (!inputs.manifest().checks_itself) {
    return;
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    Dims& sizes = shown_.emplace_back(inputs.tensors()[i].sizes());
    for (size_t d = 0; d < sizes.size(); ++d) {
      sizes[d] = sizes[d] < 2 && inputs.manifest().inputs[i].dims[d].size.empty() ? 2 : sizes[d];
    }
  }
  inputs_.assign(slots.begin(), slots.end());
  call.own_checks = this;
}

const char* OwnChecks::get_variable(const char* name) noexcept {
  return current_checks() != nullptr && std::string_view(name) == "AOTI_RUNTIME_CHECK_INPUTS" ? "1" : getenv(name);
}

AOTITorchError OwnChecks::get_sizes(AtenTensorHandle tensor, int64_t** sizes) noexcept {
  if (const OwnChecks* self = current_checks(); self != nullptr && tensor != nullptr) {
    Call::current()->checking_input = std::ranges::count(self->inputs_, tensor) != 0;
    if (const auto slot = std::ranges::find(self->slots_, tensor); slot != self->slots_.end()) {
      *sizes = const_cast<int64_t*>(self->shown_[slot - self->slots_.begin()].data());
      return AOTI_TORCH_SUCCESS;
    }
  }
  return aoti_torch_get_sizes(tensor, sizes);
}

}  // namespace slim::runner
