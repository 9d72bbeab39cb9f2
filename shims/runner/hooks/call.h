// One call into a model's code, and what that code reports while it runs.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/device.h"
#include "core/error.h"
#include "core/storage.h"
#include "runner/hooks/modules.h"
#include "slimtensor/types.h"

namespace slim::runner {

class Executor;
class OwnChecks;
class Poison;
class Traps;
class WeightLoader;

// A function or object that takes the place of one that a model imports.
struct Replacement {
  template <class T>
  Replacement(std::string_view name, T* with) : name(name), address(reinterpret_cast<const void*>(with)) {}
  std::string_view name;
  const void* address;
};
// Null if none has the name.
const void* find_replacement(std::string_view name, std::initializer_list<Replacement> replacements);

// One of CUDA's functions, as a model would get it with no replacement of the runner's.
template <class Function>
Function* cuda_function(const char* name) {
  return reinterpret_cast<Function*>(const_cast<void*>(backend_for(DeviceType::CUDA).find_symbol(name)));
}

// What a model's imports need to know of its library.
struct Code {
  struct Team {
    std::span<const std::byte> kernel;  // empty for all kernels
    int threads;                        // the most that may run its parallel regions
  };
  std::map<std::string, std::string, std::less<>> cubins;  // by file name
  std::vector<Team> teams;
  bool scales_weights = false;  // as in its manifest
};

// And of its container.
struct CallContext {
  const Code* code = nullptr;
  const Executor* executor = nullptr;
  // We own the handles of all weights, as the container leaks some: the copies that it makes of borrowed ones, and
  // one that it has not yet stored when memory runs out. While `lending`, which is whenever it loads, replaces or
  // frees weights, asking for a copy of one gives the same handle, and deleting one does nothing.
  std::unordered_set<AtenTensorHandle> lent;
  bool lending = false;
  WeightLoader* loader = nullptr;  // while its weights load
  mutable Modules modules;
};

// Lives on the calling thread's stack, where the functions that the model imports can find it.
class Call {
 public:
  explicit Call(const CallContext& context, std::span<const int64_t> symbols = {});
  ~Call() { current_ = outer_; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  static Call* current() { return current_; }
  // Stands in for the model's std::cerr, to which all versions print while they handle the exception of a failure.
  static std::ostream& error_stream();

  std::span<const int64_t> symbols() const { return symbols_; }
  int threads() const { return threads_; }
  const CallContext& context() const { return context_; }
  static WeightLoader* loader() { return current_ != nullptr ? current_->context_.loader : nullptr; }
  bool failed() const { return failure_.has_value() || bad_division.load(std::memory_order_relaxed); }
  // Notes a failure that cannot be thrown where it happened. The first one stands.
  void set_failure(const char* message) noexcept;
  void print(std::string_view text);
  // Throws the most exact cause that is known, unless `status` is 0 and no failure was noted.
  void finish(int32_t status);

  std::atomic<bool> bad_division{false};    // set by the handler of SIGFPE
  const OwnChecks* own_checks = nullptr;    // set if the library's input checks are on
  bool checking_input = false;              // the last thing that it then asked for was an input's sizes
  Traps* traps = nullptr;                   // set if an input is empty
  Poison* poison = nullptr;                 // set while a size is on trial
  std::vector<StorageRef>* made = nullptr;  // set while it folds weights

 private:
  static constinit thread_local Call* current_;
  Call* outer_;
  const CallContext& context_;
  std::span<const int64_t> symbols_;
  int threads_;
  uint64_t errors_before_;
  std::optional<std::string> failure_;
  std::string printed_;
  std::exception_ptr caught_;
};

}  // namespace slim::runner
