// Decides what each import of a model's library is bound to.
#pragma once

#include "core/device.h"
#include "runner/loader/elf.h"

namespace slim::runner {

// Gives a shim that has no built-in kernel, or null; and for the name of a library, anything but null if the model can
// do without. It may be empty.
using Resolver = std::function<const void*(const char* name)>;

class Executor;

// Where a model's operators come from, beyond those that are built in.
struct Providers {
  const Resolver& resolve;
  const Executor& executor;
  std::string* opaque_shim;   // is set to a shim of the resolver's that may do work on the host, unless it is null
  bool any_operator = false;  // for a check, which takes it that all will be served
};

// Whether slimtensor defines this aoti_torch_* function.
bool has_shim(const char* name);

// One of slimtensor's exported functions, or null.
void* own_symbol(const char* name);
// The readable name of a C++ symbol of libtorch, or nothing for any other symbol.
std::string libtorch_symbol(const char* name);
// Throws an Unsupported error with the names, if there are any.
void require_all_bound(const std::vector<std::string>& operators, const std::vector<std::string>& internals);

// Binds the imports that we serve, so that no library which is global in the process can capture them, and cuts the
// library off from libtorch. Throws an Unsupported error that names all that it needs and we lack.
void bind_imports(ElfImage& image, DeviceType device, const Providers& providers);

}  // namespace slim::runner
