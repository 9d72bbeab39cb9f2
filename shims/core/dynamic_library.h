// Typed look-up of functions in a library that was opened at run time.
#pragma once

#include <dlfcn.h>

#include "core/error.h"

namespace slim {

template <class Function>
bool try_bind_symbol(void* library, const char* name, Function*& target) {
  target = reinterpret_cast<Function*>(dlsym(library, name));
  return target != nullptr;
}

template <class Function>
void bind_symbol(void* library, const char* name, Function*& target, ErrorKind kind = ErrorKind::Unsupported) {
  if (!try_bind_symbol(library, name, target)) {
    const char* cause = dlerror();
    fail(kind, "the function ", name, " is missing: ", cause != nullptr ? cause : "its address is null");
  }
}

}  // namespace slim
