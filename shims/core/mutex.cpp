#include "core/mutex.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>

namespace slim {
namespace {

constexpr int kForking = -1;
constinit std::atomic<int> holders{0};  // threads
constinit thread_local int depth = 0;

void before_fork() {
  const int own = depth++ > 0 ? 1 : 0;
  for (int seen = own; !holders.compare_exchange_weak(seen, kForking); seen = own) {
    sched_yield();
  }
}

void after_fork() { holders.store(--depth > 0 ? 1 : 0); }

// After the allocator's and before all others, so that a fork ends its thread's workers while they can still lock.
[[gnu::constructor(102)]] void watch_forks() { pthread_atfork(before_fork, after_fork, after_fork); }

}  // namespace

void hold_off_forks() noexcept {
  if (depth++ > 0) {
    return;
  }
  for (int seen = holders.load(); seen == kForking || !holders.compare_exchange_weak(seen, seen + 1);) {
    if (seen == kForking) {
      sched_yield();
      seen = holders.load();
    }
  }
}

void allow_forks() noexcept {
  if (--depth == 0) {
    holders.fetch_sub(1);
  }
}

}  // namespace slim

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __real___cxa_guard_acquire(int64_t* guard);
extern "C" void __real___cxa_guard_release(int64_t* guard) noexcept;
extern "C" void __real___cxa_guard_abort(int64_t* guard) noexcept;

int __wrap___cxa_guard_acquire(int64_t* guard) {
  slim::hold_off_forks();
  const int initialises = __real___cxa_guard_acquire(guard);
  if (initialises == 0) {
    slim::allow_forks();
  }
  return initialises;
}

void __wrap___cxa_guard_release(int64_t* guard) noexcept {
  __real___cxa_guard_release(guard);
  slim::allow_forks();
}

void __wrap___cxa_guard_abort(int64_t* guard) noexcept {
  __real___cxa_guard_abort(guard);
  slim::allow_forks();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
