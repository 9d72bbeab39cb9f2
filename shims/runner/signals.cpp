#include "runner/signals.h"

#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <cerrno>

#include "core/mutex.h"
#include "core/pages.h"
#include "runner/hooks/call.h"
#include "runner/hooks/regions.h"

namespace slim::runner {

// Slots are used again and never freed, so the handler can walk their list while others come and go.
struct FaultRange::Slot {
  Slot* next;
  std::atomic<int> signal{0};  // 0 while it is free
  std::atomic<uintptr_t> begin{0}, end{0};
  std::atomic<bool> hit{false};
};

namespace {

constinit Mutex mutex;  // of those who add a range or the handler
constinit std::atomic<FaultRange::Slot*> slots{nullptr};
std::array<struct sigaction, NSIG> earlier;
const uintptr_t kPageMask = ~(page_size() - 1);

// A jump out of the model would leak its tensors and leave its container locked, and an exception cannot start at such
// an instruction. So the code goes on after the div or idiv, until it next asks for a pointer.
bool skip_division([[maybe_unused]] ucontext_t& context) {
#ifdef __x86_64__
  greg_t* registers = context.uc_mcontext.gregs;
  const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  code += *code == 0x66 ? 1 : 0;           // 16 bits
  code += (*code & 0xf0) == 0x40 ? 1 : 0;  // REX
  if (Call* call = regions::call(); call != nullptr && (code[0] & 0xfe) == 0xf6 && (code[1] & 0x30) == 0x30) {
    const int mode = code[1] >> 6;
    const int scaled = mode != 3 && (code[1] & 7) == 4 ? 1 : 0;
    code += 2 + scaled + (mode == 1 ? 1 : mode == 2 || (mode == 0 && (code[1 + scaled] & 7) == 5) ? 4 : 0);
    registers[REG_RIP] = reinterpret_cast<greg_t>(code);
    registers[REG_RAX] = registers[REG_RDX] = 0;
    call->bad_division = true;
    return true;
  }
#endif
  return false;
}

bool map_zeros(uintptr_t from, uintptr_t end) {
  return mmap(reinterpret_cast<void*>(from), end - from, PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

// Does what would have happened without our handler. The earlier one may have come after an even earlier one of ours,
// and so hand the signal back.
void pass_on(int signal, siginfo_t* info, void* context) {
  static constinit std::atomic<int64_t> passing{0};  // a thread's id, as a thread-local may be allocated on first use
  const struct sigaction& action = earlier[signal];
  const int64_t thread = syscall(SYS_gettid);
  if (passing.exchange(thread) == thread || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
  passing = 0;
}

void handle(int signal, siginfo_t* info, void* context) {
  const int error = errno;
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  FaultRange::Slot* slot = info->si_code > 0 ? slots.load() : nullptr;
  while (slot != nullptr && (slot->signal != signal || address < slot->begin || address >= slot->end)) {
    slot = slot->next;
  }
  if (slot != nullptr) {
    slot->hit = true;  // before any thread can read the zeros
  }
  if (slot == nullptr || !(signal == SIGFPE ? skip_division(*static_cast<ucontext_t*>(context))
                                            : map_zeros(address & kPageMask, slot->end))) {
    pass_on(signal, info, context);
  }
  errno = error;
}

}  // namespace

void put_handler_first(int signal) {
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) == 0 && action.sa_sigaction != handle) {
    const std::scoped_lock lock(mutex);
    earlier[signal] = std::exchange(action, {});
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(signal, &action, nullptr);
  }
}

FaultRange::FaultRange(int signal, std::span<const std::byte> addresses) {
  put_handler_first(signal);
  const std::scoped_lock lock(mutex);
  for (slot_ = slots; slot_ != nullptr && slot_->signal != 0;) {
    slot_ = slot_->next;
  }
  if (slot_ == nullptr) {
    slots = slot_ = new Slot{slots};
  }
  slot_->hit = false;
  slot_->begin = reinterpret_cast<uintptr_t>(addresses.data());
  slot_->end = slot_->begin + addresses.size();
  slot_->signal = signal;
}

FaultRange::~FaultRange() {
  slot_->end = 0;
  slot_->signal = 0;
}

bool FaultRange::was_hit() const { return slot_->hit; }

}  // namespace slim::runner
