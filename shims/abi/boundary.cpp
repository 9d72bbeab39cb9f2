#include "abi/boundary.h"

namespace slim::abi {

AOTITorchError report_failure(const char* function) noexcept {
  constexpr std::string_view kShimPrefix = "aoti_torch_";
  const std::string_view name = function;
  record_current_exception(name.starts_with(kShimPrefix) ? name.substr(kShimPrefix.size()) : "");
  return AOTI_TORCH_FAILURE;
}

}  // namespace slim::abi
