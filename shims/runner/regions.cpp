#include "runner/regions.h"

#include <cxxabi.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <cstdio>
#include <limits>

#include "cpu/parallel.h"
#include "runner/call.h"

namespace slim::runner::regions {
namespace {

constexpr uint64_t kNever = std::numeric_limits<uint64_t>::max();

// Nothing here has a destructor, as jumps pass over it.
struct Region {
  void (*body)(void*);
  void* data;
  std::atomic<uint64_t> last_barrier{kNever};  // the barrier at which a failed thread waits for the others
  std::array<char, 512> message;
};

struct Member {
  Region* region;
  Member* outer;
  uint64_t barriers = 0;
  jmp_buf exit;
};
constinit thread_local Member* member = nullptr;

// No thread passes a barrier until all are at it, so all that fail do so before the same one.
void note_failure(const char* message) {
  uint64_t expected = kNever;
  if (member->region->last_barrier.compare_exchange_strong(expected, member->barriers + 1)) {
    snprintf(member->region->message.data(), member->region->message.size(), "%s", message);
  }
}

[[noreturn]] void leave_region() {
  cpu::gomp().barrier();
  _longjmp(member->exit, 1);
}

void run_member(void* region) {
  Member self;  // NOLINT(*-member-init): clearing the jump buffer would cost more than filling it
  self.region = static_cast<Region*>(region);
  self.outer = member;
  member = &self;
  if (_setjmp(self.exit) == 0) {
    self.region->body(self.region->data);
    cpu::gomp().barrier();  // meets a thread that failed after the body's last barrier
  }
  member = self.outer;
}

}  // namespace

void parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags) {
  Call* call = Call::current();
  if (call != nullptr && call->failed()) {
    return;
  }
  Region region;  // NOLINT(*-member-init)
  region.body = body;
  region.data = data;
  cpu::gomp().parallel(run_member, &region, threads != 0 ? threads : max_threads(), flags);
  if (region.last_barrier.load() == kNever) [[likely]] {
    return;
  }
  if (member != nullptr) {
    note_failure(region.message.data());
    leave_region();
  }
  if (call != nullptr) {
    call->set_failure(region.message.data());
  }
}

void barrier() {
  cpu::gomp().barrier();
  if (member != nullptr && member->region->last_barrier.load() <= ++member->barriers) {
    _longjmp(member->exit, 1);
  }
}

int max_threads() {
  const Call* call = Call::current();
  return call != nullptr ? call->threads() : cpu::num_threads();
}

void check(bool ok, const char* /*function*/, const char* /*file*/, uint32_t /*line*/, const char* message) {
  if (ok) {
    return;
  }
  message = message != nullptr ? message : "a check in the compiled code failed";
  if (member != nullptr) {
    note_failure(message);
    leave_region();
  }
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
