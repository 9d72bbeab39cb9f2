// The table of operators at run time. Shims and calls by name both reach an operator through invoke().
#pragma once

#include "dispatch/arguments.h"

namespace slim::dispatcher {

enum class Served : uint8_t { No, Native, Host, Python, Library };  // as SlimServed
enum class Kind : uint8_t { Tensor, Int, Float, Scalar, Bool, ScalarType, Enum, Str, Device, Generator };
enum Trait : uint8_t {
  kOptional = 1,
  kList = 2,
  kWritten = 4,
  kViewed = 8,     // a result may share its memory
  kAnywhere = 16,  // it need not be on the operator's device
  kBlocked = 32,   // it may have the mkldnn layout
  kPointers = 64,  // its shim takes a list of pointers to the items, any of them null
};

struct Parameter {
  Kind kind;
  uint8_t traits;
  uint8_t place;  // among the shim's C arguments

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

struct Operator {
  const char* schema;
  const char* shim;  // without its prefix
  std::span<const Parameter> parameters;
  void (*run)(const Arguments& arguments, Results& results);  // null unless slimtensor has a kernel in C++
  std::array<Served, kDeviceTypes> served;
  bool skippable;  // a shim's caller may give null for any result

  std::string_view name() const { return {schema, std::string_view(schema).find('(')}; }
  Served on(DeviceType device) const { return served[static_cast<size_t>(device)]; }
  bool is_built_in(DeviceType device) const { return on(device) == Served::Native || on(device) == Served::Host; }
};

std::span<const Operator> operators();
// By a shim's whole name, or as "aten::sort.stable". Null if there is none.
const Operator* find_operator(std::string_view name);

// The device that a shim's name gives, if it does.
std::optional<DeviceType> device_of_shim(std::string_view name);

// The type of device on which a call runs: that of its `device` argument, or else of its first tensor.
DeviceType device_of(const Operator& op, const Value* arguments);

// Checks the tensors and runs an operator that is built in for the device. There is an argument for each parameter.
// Results that are written arguments are not given again.
void invoke(const Operator& op, DeviceType on, const Value* arguments, Results& results);

// Runs the CPU's kernel on copies of a GPU's tensors, and copies back its results and what it wrote.
void invoke_on_host(const Operator& op, const Value* arguments, Results& results);

}  // namespace slim::dispatcher
