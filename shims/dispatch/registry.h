// The registry of operators. An entry's kernel is a row's of the table, a loaded library's, or a callback's.
#pragma once

#include <atomic>
#include <memory>

#include "dispatch/schema.h"
#include "dispatch/table.h"

namespace slim::dispatcher {

// Takes its arguments from the stack, and leaves its results there.
using BoxedKernel = void (*)(uint64_t* stack, uint64_t arguments, uint64_t results);

// For note_host_work(), after the name of a kernel library's operator.
inline constexpr std::string_view kMayUseHost = ", which its library does not list in slim_device_only_operators";

// What a library says of one operator: its schema, or one of its kernels.
struct Registration {
  static constexpr size_t kAnyDevice = kDeviceTypes;
  std::string name;
  std::string schema;  // with the namespace
  BoxedKernel kernel = nullptr;
  size_t device = kAnyDevice;
  bool replayable = false;   // its library says that it does no work on the host
  std::string missing = {};  // a library that the kernel needs, and that is not to be had
};
// Adds all or, if one contradicts what is known, none.
void register_all(std::span<const Registration> registrations);

// A kernel that takes any arguments, as Python's do. It owns its context.
struct Callback {
  Callback(SlimKernel kernel, void* context, SlimRelease release)
      : kernel(kernel), context(context), release(release) {}
  ~Callback();
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;

  SlimKernel kernel;
  void* context;
  SlimRelease release;
};
// Replaces the callback of that name, or with null removes it. The empty name stands for the table's NumPy rows.
void register_callback(std::string_view name, std::shared_ptr<Callback> callback);

// It lives for ever.
struct Function {
  std::string name;
  std::string schema_text;
  std::optional<Schema> schema;  // only a callback can do without one
  const Operator* row = nullptr;
  std::array<std::atomic<BoxedKernel>, kDeviceTypes + 1> kernels{};
  std::atomic<bool> replayable = false;
  std::string missing;                 // for its CUDA kernel
  std::shared_ptr<Callback> callback;  // under the registry's lock

  // The first kind of kernel that it has for the device: built in, a library's, or a callback.
  Served served(DeviceType on) const;
  // A value for each result. An error's message starts with "[its name] ". A callback's results are put on `home`,
  // unless an argument says where they belong.
  std::vector<Value> call(std::span<const Value> arguments, Arena& arena, Device home = kCpu) const;
  // The same for a checked value for each parameter, which a callback gets by position.
  std::vector<Value> call_bound(std::span<const Value> values, Arena& arena, Device home) const;
};

// The entry of an operator, by its name or its shim's. It may have no kernel. Throws if a library has one, but there is
// no schema that can be used.
const Function& function_named(std::string_view name);
// The same, with an error that names what is missing unless it has a kernel.
const Function& function_with_kernel(std::string_view name);

}  // namespace slim::dispatcher

// What a callback has returned so far.
struct SlimKernelResults {
  std::vector<SlimValue> values;
  slim::dispatcher::Arena& arena;
  slim::Device device;

  // Copies what the value points to, but for the elements of tensors that are on the right device.
  SlimValue kept(const SlimValue& value);
};
