#include "runner/signals.h"

#include <utility>

#include "core/mutex.h"

namespace slim::runner {

void handle_signal(int signal, void (*handler)(int, siginfo_t*, void*), struct sigaction& earlier) {
  static constinit Mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  if (action.sa_sigaction != handler) {
    earlier = action;
    action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(signal, &action, nullptr);
  }
}

void pass_on_signal(int signal, siginfo_t* info, void* context, const struct sigaction& earlier) {
  // The earlier handler may have come after an even earlier one of ours, and so hand the signal back.
  static constinit thread_local bool passing = false;
  if (std::exchange(passing, true) || earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, info, context);
  } else {
    earlier.sa_handler(signal);
  }
  passing = false;
}

}  // namespace slim::runner
