// The shims for checks, warnings and grad mode.
#include <cstdio>

#include "abi/boundary.h"
#include "core/item.h"
#include "dispatch/profile.h"
#include "slimtensor/shim.h"

using namespace slim;
using namespace slim::abi;

namespace {

constinit thread_local bool grad_mode = true;

const char* text_or(const char* text, const char* otherwise) { return text != nullptr ? text : otherwise; }

}  // namespace

bool aoti_torch_grad_mode_is_enabled() { return grad_mode; }

void aoti_torch_grad_mode_set_enabled(bool enabled) { grad_mode = enabled; }

void aoti_torch_check(bool condition, const char* /*function*/, const char* /*file*/, uint32_t /*line*/,
                      const char* message) {
  if (!condition) {
    fail(ErrorKind::Run, text_or(message, "a check in compiled code failed"));
  }
}

void aoti_torch_warn(const char* function, const char* file, uint32_t line, const char* message) {
  fprintf(stderr, "slimtensor: warning: %s (in %s, %s:%u)\n", text_or(message, ""), text_or(function, "?"),
          text_or(file, "?"), line);
}

AOTITorchError aoti_record_function_start(const char* name, void* /*keywords*/, const void* /*inputs*/,
                                          uint64_t /*count*/, void** mark) {
  using dispatcher::OperatorTimer;
  return guarded([&] {
    const std::string_view text = text_or(name, "");
    const bool timed =
        OperatorTimer::enabled && !text.empty() && !text.starts_with("aoti_torch_");  // shims time themselves
    deref(mark) = timed ? new OperatorTimer(dispatcher::lasting(name), false) : nullptr;
  });
}

AOTITorchError aoti_record_function_end(void* mark) {
  delete static_cast<dispatcher::OperatorTimer*>(mark);
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_check_inf_and_nan(const char* name, AtenTensorHandle tensor) {
  return guarded([&] { require_finite(unwrap(tensor), text_or(name, "a tensor")); });
}
