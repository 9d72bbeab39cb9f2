// The time that each operator takes, while slim_profile_start() is in force.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "dispatch/table.h"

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

  // Stops the clock, and notes what the call worked on.
  [[gnu::always_inline]] void describe(std::span<const Value> arguments, Results& results) {
    if (shim_ != nullptr) [[unlikely]] {
      record(arguments, &results);
      shim_ = nullptr;
    }
  }

  static constinit inline std::atomic<bool> enabled{false};
  // Says that the call which this thread is timing is served by the CPU's kernel, through copies.
  static void mark_host() noexcept;

 private:
  // In nanoseconds. On a GPU it first waits for the device.
  [[gnu::cold]] int64_t now() const noexcept;
  [[gnu::cold]] void record(std::span<const Value> arguments = {}, Results* results = nullptr) const noexcept;

  bool on_gpu_;
  const char* shim_ = nullptr;
  int64_t start_ = 0;
};

struct TimedCall {
  std::string name;
  std::string tensors;  // a line for each: "argument" or "result", its sizes as [2, 3], and a weight's name
  int64_t thread, start, nanoseconds;
};

// A name that lives for ever.
const char* lasting(const char* name);
void start_profile();
// The first calls since the start, in the order in which they ended.
std::vector<TimedCall> timed_calls();
// Gives each operator's name, calls and nanoseconds.
void stop_profile(const std::function<void(const std::string&, int64_t, int64_t)>& visit);

}  // namespace slim::dispatcher
