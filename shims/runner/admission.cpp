#include "runner/admission.h"

#include <pthread.h>

#include <algorithm>

#include "core/error.h"

namespace slim::runner {
namespace {

constinit std::atomic<uint64_t> forks{0};
constinit thread_local Admission::Ticket* innermost = nullptr;

[[gnu::constructor]] void count_forks() {
  pthread_atfork(nullptr, nullptr, [] { forks.fetch_add(1, std::memory_order_relaxed); });
}

}  // namespace

void Admission::count_user() {
  const uint64_t process = forks.load(std::memory_order_relaxed);
  uint64_t users = users_.load();
  do {
    if (users >> 32 != process && static_cast<uint32_t>(users) != 0) {
      fail(ErrorKind::Run, "another thread was using ", name_, " when this process was forked; load it again here");
    }
  } while (!users_.compare_exchange_weak(users, process << 32 | (static_cast<uint32_t>(users) + 1)));
}

Admission::Ticket::Ticket(Admission& admission, bool exclusive)
    : admission_(admission), places_(exclusive ? admission.capacity_ : 1), outer_(innermost) {
  for (const Ticket* held = outer_; held != nullptr; held = held->outer_) {
    if (&held->admission_ == &admission) {
      fail(ErrorKind::Run, admission.name_, " cannot be used from inside one of its own calls");
    }
  }
  admission.count_user();
  std::unique_lock lock(admission.mutex_);
  admission.waiting_for_all_ += exclusive ? 1 : 0;
  admission.changed_.wait(lock,
                          [&] { return admission.free_ >= places_ && (exclusive || admission.waiting_for_all_ == 0); });
  admission.waiting_for_all_ -= exclusive ? 1 : 0;
  admission.free_ -= places_;
  innermost = this;
}

Admission::Ticket::~Ticket() {
  innermost = outer_;
  {
    const std::scoped_lock lock(admission_.mutex_);
    admission_.free_ += places_;
    admission_.changed_.notify_all();
  }
  admission_.users_.fetch_sub(1);
}

Tickets::Tickets(std::vector<Admission*> admissions, bool exclusive) {
  std::ranges::sort(admissions);
  admissions.erase(std::unique(admissions.begin(), admissions.end()), admissions.end());
  for (Admission* admission : admissions) {
    held_.emplace_front(*admission, exclusive);
  }
}

Tickets::Tickets(std::span<const std::shared_ptr<Admission>> sorted) {
  for (const std::shared_ptr<Admission>& admission : sorted) {
    held_.emplace_front(*admission, false);
  }
}

}  // namespace slim::runner
