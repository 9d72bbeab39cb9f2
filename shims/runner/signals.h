// The faults that the runner turns into errors. Its handler takes no lock and allocates nothing, and passes on every
// fault that is outside the ranges here.
#pragma once

#include <csignal>
#include <cstddef>
#include <span>

namespace slim::runner {

// Others may put their handlers over ours at any time, so call it whenever it matters.
void put_handler_first(int signal);

// While it lives, a fault at these addresses does not end the process. After SIGBUS or SIGSEGV the rest of the range
// reads as zeros. After SIGFPE, for which the addresses are code, the division gives 0 and the Call has failed.
class FaultRange {
 public:
  FaultRange(int signal, std::span<const std::byte> addresses);
  ~FaultRange();
  FaultRange(const FaultRange&) = delete;
  FaultRange& operator=(const FaultRange&) = delete;

  bool was_hit() const;

  struct Slot;

 private:
  Slot* slot_;
};

}  // namespace slim::runner
