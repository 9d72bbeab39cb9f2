// Handlers for the faults that the runner can turn into errors.
#pragma once

#include <csignal>

namespace slim::runner {

// Puts `handler` first, unless it is. Others may put theirs over it at any time, so call it whenever it matters.
void handle_signal(int signal, void (*handler)(int, siginfo_t*, void*), struct sigaction& earlier);
// For a fault that is not ours: does what would have happened without the handler.
void pass_on_signal(int signal, siginfo_t* info, void* context, const struct sigaction& earlier);

}  // namespace slim::runner
