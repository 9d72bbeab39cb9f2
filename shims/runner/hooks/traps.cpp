#include "runner/hooks/traps.h"

#include <ucontext.h>

#include <csignal>

#include "core/pages.h"
#include "runner/file.h"
#include "runner/hooks/call.h"
#include "runner/hooks/regions.h"
#include "runner/signals.h"

namespace slim::runner {
namespace {

constexpr size_t kZone = size_t{1} << 30;  // addresses only
struct sigaction earlier_fpe, earlier_segv;

// Steps over the div or idiv instruction that trapped, with a quotient and remainder of 0.
void skip_division([[maybe_unused]] ucontext_t& context) {
#ifdef __x86_64__
  greg_t* registers = context.uc_mcontext.gregs;
  const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  while ((*code & 0xfe) != 0xf6) {  // prefixes
    ++code;
  }
  const int mode = code[1] >> 6;
  const bool scaled = mode != 3 && (code[1] & 7) == 4;
  const int base = code[scaled ? 2 : 1] & 7;
  code += 2 + (scaled ? 1 : 0) + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
  registers[REG_RIP] = reinterpret_cast<greg_t>(code);
  registers[REG_RAX] = registers[REG_RDX] = 0;
#endif
}

void handle(int signal, siginfo_t* info, void* context) {
  Call* call = regions::call();
  const Traps* traps = call != nullptr ? call->traps : nullptr;
  if (traps != nullptr && (signal == SIGFPE ? info->si_code == FPE_INTDIV : traps->covers(info->si_addr))) {
    const char* cause = signal == SIGFPE ? "the compiled code divides by a size of 0, so it cannot take these inputs"
                                         : "the compiled code reads an element of an empty tensor";
    regions::leave_if_inside(cause);
    call->set_failure(cause);
    if (signal == SIGFPE) {
      skip_division(*static_cast<ucontext_t*>(context));
    } else {
      mprotect(traps->nowhere() - kZone / 2, kZone, PROT_READ | PROT_WRITE);
    }
    return;
  }
  pass_on_signal(signal, info, context, signal == SIGFPE ? earlier_fpe : earlier_segv);
}

}  // namespace

Traps::Traps()
    : zone_(static_cast<std::byte*>(
          mmap(nullptr, kZone, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (zone_ == MAP_FAILED) {
    fail_system("cannot reserve addresses for an empty tensor");
  }
  handle_signal(SIGFPE, handle, earlier_fpe);
  handle_signal(SIGSEGV, handle, earlier_segv);
}

Traps::~Traps() { munmap(zone_, kZone); }

std::byte* Traps::nowhere() const { return zone_ + kZone / 2; }

bool Traps::covers(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(zone_) < kZone;
}

}  // namespace slim::runner
