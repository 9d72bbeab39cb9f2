#include "core/handle.h"

#include <array>
#include <atomic>

namespace slim {
namespace {

// Each thread counts in a ledger of its own, so that making a handle needs no locked instruction.
// Ledgers are never freed: a thread that exits leaves its ledger, and its sums, to a later one.
struct Ledger {
  std::array<std::atomic<int64_t>, 1 + kMaxDevices> handles{};  // by device index + 1
  std::atomic<bool> taken{true};
  Ledger* next = nullptr;
};

constinit Ledger shared_ledger;  // for threads that are exiting, or that got no memory for their own
constinit std::atomic<Ledger*> ledgers{&shared_ledger};
constinit thread_local Ledger* own_ledger = nullptr;

[[gnu::noinline]] Ledger* take_ledger() noexcept {
  struct Return {
    ~Return() {
      own_ledger->taken.store(own_ledger == &shared_ledger, std::memory_order_release);
      own_ledger = &shared_ledger;
    }
  };
  thread_local const Return on_exit;
  for (Ledger* ledger = ledgers.load(); ledger != nullptr; ledger = ledger->next) {
    if (!ledger->taken.exchange(true, std::memory_order_acquire)) {
      return ledger;
    }
  }
  auto* ledger = new (std::nothrow) Ledger;
  if (ledger == nullptr) {
    return &shared_ledger;
  }
  ledger->next = ledgers.load();
  while (!ledgers.compare_exchange_weak(ledger->next, ledger)) {
  }
  return ledger;
}

}  // namespace

void count_handles(const SlimTensor& tensor, int64_t change) noexcept {
  Ledger* ledger = own_ledger;
  if (ledger == nullptr) [[unlikely]] {
    ledger = own_ledger = take_ledger();
  }
  std::atomic<int64_t>& count = ledger->handles[tensor.defined() ? tensor.device().index + 1 : 0];
  if (ledger == &shared_ledger) [[unlikely]] {
    count.fetch_add(change, std::memory_order_relaxed);
  } else {
    count.store(count.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  }
}

int64_t live_handles(Device device) {
  int64_t total = 0;
  for (const Ledger* ledger = ledgers.load(); ledger != nullptr; ledger = ledger->next) {
    total += ledger->handles[device.index + 1].load(std::memory_order_relaxed);
  }
  return total;
}

}  // namespace slim
