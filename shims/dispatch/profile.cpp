#include "dispatch/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <set>

#include "core/mutex.h"
#include "core/packed.h"
#include "core/replay.h"

namespace slim::dispatcher {
namespace {

struct Total {
  int64_t calls = 0, nanoseconds = 0;
};
using Totals = std::map<std::pair<std::string_view, bool>, Total>;  // by name, a literal, and whether the host served

constinit Mutex mutex;
constinit thread_local bool on_host = false;

Totals take_totals(Totals& totals) {
  const std::scoped_lock lock(mutex);
  return std::exchange(totals, {});
}

Totals& totals() {
  static auto* const kept = new Totals;  // a shim can run during static destruction
  return *kept;
}

constexpr size_t kMostCalls = 20000;

std::vector<TimedCall>& calls() {
  static auto* const kept = new std::vector<TimedCall>;
  return *kept;
}

std::string line_for(const char* role, const SlimTensor& tensor) {
  return !tensor.defined()
             ? ""
             : concat(role, " ", tensor.sizes(), " ", is_constant(tensor) ? copies_of(tensor).name() : "", "\n");
}

}  // namespace

const char* lasting(const char* name) {
  static auto* const names = new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  return names->emplace(name).first->c_str();
}

std::vector<TimedCall> timed_calls() {
  const std::scoped_lock lock(mutex);
  return calls();
}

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

void OperatorTimer::record(std::span<const Value> arguments, Results* results) const noexcept {
  const std::pair key(shim_, on_host);
  const int64_t elapsed = now() - start_;
  try {
    const std::scoped_lock lock(mutex);
    Total& total = totals()[key];
    total = {total.calls + 1, total.nanoseconds + elapsed};
    if (calls().size() < kMostCalls) {
      TimedCall& call = calls().emplace_back(TimedCall{shim_, {}, syscall(SYS_gettid), start_, elapsed});
      for (const Value& value : arguments) {
        call.tensors += value.kind == SLIM_VALUE_TENSOR ? line_for("argument", value.tensor->tensor) : "";
      }
      if (results != nullptr) {
        for (const auto& [tensor, integer] : results->all()) {
          call.tensors += tensor ? line_for("result", tensor->tensor) : "";
        }
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory, and the call goes uncounted
  }
}

void start_profile() {
  {
    const std::scoped_lock lock(mutex);
    totals().clear();
    calls().clear();
  }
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
