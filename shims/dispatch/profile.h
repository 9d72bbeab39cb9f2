// The time that each operator takes, while slim_profile_start() is in force.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

namespace slim::dispatcher {

// Lives for the length of an operator's call. Its name must live for ever.
class OperatorTimer {
 public:
  [[gnu::always_inline]] OperatorTimer(const char* shim, bool on_gpu) noexcept : on_gpu_(on_gpu) {
    if (enabled.load(std::memory_order_relaxed)) [[unlikely]] {
      shim_ = shim;
      start_ = now();
    }
  }
  [[gnu::always_inline]] ~OperatorTimer() {
    if (shim_ != nullptr) [[unlikely]] {
      record();
    }
  }
  OperatorTimer(const OperatorTimer&) = delete;
  OperatorTimer& operator=(const OperatorTimer&) = delete;

  static constinit inline std::atomic<bool> enabled{false};
  // Says that the call which this thread is timing is served by the CPU's kernel, through copies.
  static void mark_host() noexcept;

 private:
  // In nanoseconds. On a GPU it first waits for the device.
  [[gnu::cold]] int64_t now() const noexcept;
  [[gnu::cold]] void record() const noexcept;

  bool on_gpu_;
  const char* shim_ = nullptr;
  int64_t start_ = 0;
};

void start_profile();
// Gives each operator's name, calls and nanoseconds.
void stop_profile(const std::function<void(const std::string&, int64_t, int64_t)>& visit);

}  // namespace slim::dispatcher
