// Turns on a library's own input checks, for a manifest that cannot tell which dynamic sizes must agree.
//
// They come in two rounds. The first, before the model takes its inputs, checks what the runner has checked already,
// but refuses a dynamic size of 1, which is valid; so it is shown 2 instead. The second compares the real sizes.
#pragma once

#include "runner/hooks/call.h"
#include "runner/inputs.h"

namespace slim::runner {

class OwnChecks {
 public:
  // Does nothing unless the manifest asks for it. The model clears `slots` as it takes the inputs.
  OwnChecks(const CheckedInputs& inputs, std::span<const AtenTensorHandle> slots, Call& call);
  OwnChecks(const OwnChecks&) = delete;
  OwnChecks& operator=(const OwnChecks&) = delete;

  // These stand in for the model's getenv and aoti_torch_get_sizes.
  static const char* get_variable(const char* name) noexcept;
  static AOTITorchError get_sizes(AtenTensorHandle tensor, int64_t** sizes) noexcept;

 private:
  std::span<const AtenTensorHandle> slots_;
  std::vector<AtenTensorHandle> inputs_;  // what the slots held at first
  std::vector<Dims> shown_;
};

}  // namespace slim::runner
