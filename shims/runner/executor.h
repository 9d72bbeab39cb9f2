// A model's calls of operators that have no shim. It makes them by number, through the proxy executor.
#pragma once

#include "dispatch/registry.h"
#include "runner/assumed.h"
#include "runner/manifest/manifest.h"

namespace slim::runner {

class Executor {
 public:
  static constexpr std::string_view kShim = "aoti_torch_proxy_executor_call_function";

  // Reads the manifest's `call`, `shim` and `gives` lines.
  Executor(const Manifest& manifest, Device device);

  bool empty() const { return calls_.empty(); }
  std::vector<std::string> operators() const;
  // Those that have no kernel which this model could use.
  std::vector<std::string> lacking() const;

  // A call passes only its integers and tensors, in the order of the parameters, and then a handle for each result.
  static AOTITorchError entry(void* executor, int call, int count, int64_t* integers, int tensor_count,
                              AtenTensorHandle* tensors) noexcept;
  // What each of the running model's calls of a shim assumes of one result. None outside a model.
  static std::vector<const Assumed*> assumed_of(std::string_view shim, size_t result);

 private:
  struct Site {
    std::string target;
    bool readable = true;
    dispatcher::WrittenCall written;
    std::vector<Assumed> results;  // with lists flattened
  };

  void run(const Site& call, std::span<const int64_t> integers, std::span<const AtenTensorHandle> tensors) const;

  Device device_;
  std::vector<Site> calls_, shims_;
  dispatcher::Arena arena_;
};

}  // namespace slim::runner
