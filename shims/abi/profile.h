// The time that each operator's shim takes, while slim_profile_start() is in force.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace slim::abi {

// Whether a shim computes something, and does not just make or describe a tensor.
[[gnu::always_inline]] constexpr bool is_operator(std::string_view name) {
  return name.starts_with("aoti_torch_cpu_") || name.starts_with("aoti_torch_aten_") ||
         name.starts_with("aoti_torch_scatter") || name.starts_with("aoti_torch_index_put") ||
         name.starts_with("aoti_torch_repeat") ||
         (name.starts_with("aoti_torch_cuda_") && !name.starts_with("aoti_torch_cuda_guard") &&
          !name.starts_with("aoti_torch_cuda_caching"));
}

// Lives for the length of an entry point. For one that is no operator it compiles to nothing but a load.
class OperatorTimer {
 public:
  [[gnu::always_inline]] explicit OperatorTimer(const char* function) noexcept {
    if (enabled.load(std::memory_order_relaxed) && is_operator(function)) [[unlikely]] {
      shim_ = function;
      start_ = now(function);
    }
  }
  [[gnu::always_inline]] ~OperatorTimer() {
    if (shim_ != nullptr) [[unlikely]] {
      record(shim_, start_);
    }
  }
  OperatorTimer(const OperatorTimer&) = delete;
  OperatorTimer& operator=(const OperatorTimer&) = delete;

  static constinit inline std::atomic<bool> enabled{false};

 private:
  // In nanoseconds. For a CUDA shim it first waits for the device.
  [[gnu::cold]] static int64_t now(const char* shim) noexcept;
  [[gnu::cold]] static void record(const char* shim, int64_t start) noexcept;

  const char* shim_ = nullptr;
  int64_t start_ = 0;
};

}  // namespace slim::abi
