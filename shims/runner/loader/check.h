// What can be known of a load without running any of the library's code.
#pragma once

#include "runner/source.h"

namespace slim::runner {

// Calls visit(name, whether slimtensor has it) for each shim that the library imports, and each operator that it
// calls through the proxy executor. Then throws what loading it
// would throw before it opens the library. With `any_operator`, none counts as missing.
void check_library(const ModelSource& source, bool any_operator, const std::function<void(const char*, bool)>& visit);

// Throws if the GPU cannot run the kernels. They load on first use, but all are compiled alike, so one tells.
// `embedded` is the library's own sample, if it has one.
void require_runnable_kernels(const ModelSource& source, const Manifest& manifest, Device device,
                              const std::string& embedded);

}  // namespace slim::runner
