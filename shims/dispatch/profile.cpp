#include "dispatch/profile.h"

#include <chrono>
#include <map>
#include <mutex>

#include "core/replay.h"

namespace slim::dispatcher {
namespace {

struct Total {
  int64_t calls = 0, nanoseconds = 0;
};
using Totals = std::map<std::pair<std::string_view, bool>, Total>;  // by name, a literal, and whether the host served

constinit std::mutex mutex;
constinit thread_local bool on_host = false;

Totals take_totals(Totals& totals) {
  const std::scoped_lock lock(mutex);
  return std::exchange(totals, {});
}

Totals& totals() {
  static auto* const kept = new Totals;  // a shim can run during static destruction
  return *kept;
}

}  // namespace

void OperatorTimer::mark_host() noexcept { on_host = true; }

int64_t OperatorTimer::now() const noexcept {
  on_host = false;
  if (on_gpu_) {
    try {
      DeviceBackend& backend = backend_for(DeviceType::CUDA);
      backend.synchronize(backend.resolve_index(-1));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the shim, or the next, reports it
    }
  }
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void OperatorTimer::record() const noexcept {
  const std::pair key(shim_, on_host);
  const int64_t elapsed = now() - start_;
  try {
    const std::scoped_lock lock(mutex);
    Total& total = totals()[key];
    total = {total.calls + 1, total.nanoseconds + elapsed};
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, and the call goes uncounted
  }
}

void start_profile() {
  take_totals(totals());
  OperatorTimer::enabled.store(true);
  Replayer::paused.store(true);  // a graph calls no shim
}

void stop_profile(const std::function<void(const std::string&, int64_t, int64_t)>& visit) {
  OperatorTimer::enabled.store(false);
  Replayer::paused.store(false);
  for (const auto& [key, total] : take_totals(totals())) {
    visit(concat(key.first, key.second ? " (host)" : ""), total.calls, total.nanoseconds);
  }
}

}  // namespace slim::dispatcher
