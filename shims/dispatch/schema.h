// An operator's schema, in PyTorch's notation, and the matching of a call's arguments to it.
#pragma once

#include <optional>

#include "dispatch/value.h"

namespace slim::dispatcher {

struct Type {
  // Enum is a layout or a memory format.
  enum Base : uint8_t { Tensor, Int, Float, Bool, Scalar, ScalarType, Enum, Str, Device, Generator };
  Base base;
  std::string_view wrappers;  // '?' and '[', the outermost last
  int64_t length = 0;         // of a list for which one number may stand, as int[2]

  bool is_optional() const { return wrappers.ends_with('?'); }
  bool is_list() const { return wrappers.ends_with('['); }
  Type inner() const { return {base, wrappers.substr(0, wrappers.size() - 1), length}; }
};

// A parameter or a result.
struct Formal {
  Type type;
  std::string name;
  std::string spelling;  // of the type
  std::string alias;
  bool written = false;
  bool keyword_only = false;
  std::optional<Value> preset;
};

class Schema {
 public:
  // Throws a Format error, or an Unsupported one for a type that no call by name can pass.
  explicit Schema(std::string_view text);

  // One checked value for each parameter, of just the kind that its type has. A number becomes a tensor where the
  // type asks for one; a dtype is its code.
  std::vector<Value> bind(std::span<const Value> arguments, Arena& arena) const;
  // The same with no checks of the values.
  std::vector<Value> arrange(std::span<const Value> arguments) const;

  std::vector<Formal> parameters, results;

 private:
  Arena arena_;
};

struct WrittenCall {
  std::vector<Value> arguments;  // each with its keyword
  size_t positional = 0;         // how many of them come before the *
};

// Reads "(a=1, *, b=[@, None])": literals as a schema's defaults have them, complex numbers as <1.0, 2.0> and dtypes as
// dtype.float32. Values that are known only later are @, a tensor with a null handle, and $, an integer whose count
// is 1.
WrittenCall parse_arguments(std::string_view text, Arena& arena);

// The type's code and the index of "cpu", "cuda" or "cuda:1". The index is -1 if there is none.
std::pair<int32_t, int32_t> parse_device(std::string_view text);

}  // namespace slim::dispatcher
