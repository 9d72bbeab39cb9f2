#include "runner/hooks/regions.h"

#include <cxxabi.h>

#include <array>
#include <atomic>
#include <climits>
#include <csetjmp>
#include <cstdio>

#include "core/futex.h"
#include "core/parallel.h"
#include "runner/hooks/call.h"

namespace slim::runner::regions {
namespace {

// Nothing here has a destructor, as jumps pass over it.
struct Region {
  void (*body)(void*);
  void* data;
  Call* call;
  int most_threads;
  // A barrier of our own, as a failure cannot release libgomp's.
  alignas(64) std::atomic<uint32_t> arrived{0};
  Futex phase;                       // goes up by 2 at each barrier; the lowest bit is kFailed
  std::atomic<uint32_t> singles{0};  // the `single` blocks that a member has taken
  std::array<char, 512> message;
};
constexpr uint32_t kFailed = 1;

struct Member {
  Region* region;
  Member* outer;
  uint32_t singles;  // that it has come to
  jmp_buf exit;
};
constinit thread_local Member* member = nullptr;

void note_failure(const char* message) {
  Region& region = *member->region;
  if ((region.phase.value.fetch_or(kFailed) & kFailed) == 0) {
    snprintf(region.message.data(), region.message.size(), "%s", message);
    region.phase.wake_all();
  }
}

[[noreturn]] void leave_region() { _longjmp(member->exit, 1); }

// Fails the region that this thread is in, if it is in one, and then does not return.
void leave_if_inside(const char* message) {
  if (member != nullptr) {
    note_failure(message);
    leave_region();
  }
}

void run_member(void* region, int thread, int /*team*/) noexcept {
  Member self;  // NOLINT(*-member-init): clearing the jump buffer would cost more than filling it
  self.region = static_cast<Region*>(region);
  if (thread >= self.region->most_threads) {
    return;
  }
  self.outer = member;
  self.singles = 0;
  member = &self;
  if (_setjmp(self.exit) == 0) {
    self.region->body(self.region->data);
  }
  member = self.outer;
}

int most_threads(const Call* call, const void* caller) {
  int most = INT_MAX;
  for (const auto& [kernel, threads] :
       call != nullptr ? std::span(call->context().code->teams) : std::span<const Code::Team>()) {
    if (kernel.empty() || (caller > kernel.data() && caller <= std::to_address(kernel.end()))) {
      most = std::min(most, threads);
    }
  }
  return most;
}

}  // namespace

Call* call() { return Call::current() != nullptr || member == nullptr ? Call::current() : member->region->call; }

int team_size() { return std::min(slim::team_size(), member != nullptr ? member->region->most_threads : INT_MAX); }

void parallel(void (*body)(void*), void* data, unsigned threads, unsigned /*flags*/) {
  Call* call = Call::current();
  if (call != nullptr && call->failed()) {
    return;
  }
  Region region;  // NOLINT(*-member-init)
  region.body = body;
  region.data = data;
  region.call = call;
  // A region that names its own number of threads has room for them.
  region.most_threads = threads != 0 ? INT_MAX : most_threads(call, __builtin_return_address(0));
  try {
    run_region(run_member, &region, threads != 0 ? static_cast<int>(threads) : max_threads());
  } catch (const std::exception& error) {  // no thread could be started
    region.phase.value.store(kFailed);
    snprintf(region.message.data(), region.message.size(), "%s", error.what());
  }
  if ((region.phase.value.load() & kFailed) == 0) [[likely]] {
    return;
  }
  leave_if_inside(region.message.data());
  if (call != nullptr) {
    call->set_failure(region.message.data());
  }
}

void barrier() {
  if (member == nullptr) {
    return;
  }
  Region& region = *member->region;
  const uint32_t seen = region.phase.value.load();
  if ((seen & kFailed) == 0) {
    if (region.arrived.fetch_add(1) + 1 == static_cast<uint32_t>(team_size())) {
      region.arrived.store(0);
      region.phase.value.fetch_add(2);
      region.phase.wake_all();
    } else {
      region.phase.wait(seen);
    }
  }
  if ((region.phase.value.load() & kFailed) != 0) {
    leave_region();
  }
}

bool start_single() {
  if (member == nullptr) {
    return true;
  }
  uint32_t before = member->singles++;
  return member->region->singles.compare_exchange_strong(before, before + 1);
}

int max_threads() {
  const Call* call = Call::current();
  return call != nullptr ? call->threads() : num_threads();
}

void check(bool ok, const char* /*function*/, const char* /*file*/, uint32_t /*line*/, const char* message) {
  if (ok) {
    return;
  }
  message = message != nullptr ? message : "a check in the compiled code failed";
  leave_if_inside(message);
  if (Call* call = Call::current()) {
    call->set_failure(message);
  }
  fail(ErrorKind::Run, message);
}

void throw_exception(void* object, std::type_info* type, void (*destroy)(void*)) {
  if (member == nullptr) {
    __cxxabiv1::__cxa_throw(object, type, destroy);
  }
  try {
    __cxxabiv1::__cxa_throw(object, type, destroy);
  } catch (const std::exception& error) {
    note_failure(error.what());
  } catch (...) {
    note_failure("unknown exception");
  }
  leave_region();
}

}  // namespace slim::runner::regions
