// The C functions of PyTorch's stable ABI that shim.h and cuda.h lack. Kernels get them from PyTorch's own headers.
#pragma once

#include "abi/boundary.h"
#include "dispatch/registry.h"

// Declares an entry point and starts its definition.
#define SLIM_STABLE extern "C" SLIM_API

namespace slim::abi {

// While it lives, what this thread registers is collected, and no registration fails: a failure in a library's
// constructors would end the process.
class PendingRegistrations {
 public:
  PendingRegistrations();
  ~PendingRegistrations();
  PendingRegistrations(const PendingRegistrations&) = delete;
  PendingRegistrations& operator=(const PendingRegistrations&) = delete;

  std::vector<dispatcher::Registration> all;

 private:
  PendingRegistrations* outer_;
};

}  // namespace slim::abi
