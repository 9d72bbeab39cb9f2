// Locks that a forked child never finds held: fork() waits until no other thread holds one.
#pragma once

#include <cstdint>
#include <mutex>

namespace slim {

// Between these two, no other thread's fork() goes ahead. They nest.
void hold_off_forks() noexcept;
void allow_forks() noexcept;

// Whoever holds one must not wait for Python's lock, which a thread that forks has.
template <class Plain>
class ForkSafe {
 public:
  void lock() {
    hold_off_forks();
    plain_.lock();
  }
  void unlock() {
    plain_.unlock();
    allow_forks();
  }

 private:
  Plain plain_;
};

using Mutex = ForkSafe<std::mutex>;

}  // namespace slim

// The C++ runtime's lock around the initialisation of a local static, made safe in the same way. The linker puts these
// in its place in this library, and the loader in a model.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap___cxa_guard_acquire(int64_t* guard);
extern "C" void __wrap___cxa_guard_release(int64_t* guard) noexcept;
extern "C" void __wrap___cxa_guard_abort(int64_t* guard) noexcept;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
