// The modules of GPU kernels that a container loads. One from torch 2.11 never unloads them.
#pragma once

#include <string_view>
#include <unordered_set>

#include "core/mutex.h"

namespace slim::runner {

class Modules {
 public:
  // Null unless the name is that of a function that loads or unloads a module.
  static const void* replacement_for(std::string_view name);
  // For when the container is gone.
  void unload_rest() noexcept;

 private:
  static int load_file(void** module, const char* path) noexcept;
  static int load(void** module, const void* image) noexcept;
  static int unload(void* module) noexcept;

  Mutex mutex_;
  std::unordered_set<void*> loaded_;
};

}  // namespace slim::runner
