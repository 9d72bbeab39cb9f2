// What is known about a compiled library beyond what its own API tells. See docs/internals/manifest.md.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runner/manifest/expression.h"

namespace slim::runner {

struct DimRule {
  std::string label;  // as shown to users: "16", "2*s6", or "?"
  int64_t lowest, highest;
  Expression size;  // empty if only the bounds are known
  Expression stride;
  std::vector<Expression> among;  // if there are any, the size is one of them
  bool stride_guessed = false;
  int64_t untried_below = 0;  // a smaller size is accepted once a call has shown that it stays in bounds
  bool exact = false;         // the user chose its bounds, or export() found them
};

enum class Use : uint8_t { Any, Unwritten, Written, Scratch };  // the last is overwritten, but must not seem so

struct InputRule {
  DType dtype;
  DeviceType device;
  Use use;
  std::vector<DimRule> dims;
  std::string name;             // empty if it is not known
  bool unusual_layout = false;  // its guessed strides are neither contiguous nor channels-last
};

struct OutputRule {
  std::string name;  // empty if it is not known
  std::optional<DType> dtype;
  std::vector<std::string> sizes;  // as labels, if the dtype is known
};

struct SymbolRule {
  std::string name;
  int64_t input;  // that gives it its value
  Expression value;
};

// What the sizes must satisfy beyond their bounds.
struct Guard {
  Expression holds;  // unless it is 0
  std::string text;
};

// A weight that operators multiply by.
struct Operand {
  enum Kind : uint8_t { Product, Convolution, GroupedConvolution };
  static constexpr std::array<std::string_view, 3> kKinds{"product", "convolution", "grouped-convolution"};
  Kind kind;
  DType dtype;
  Dims sizes;
  std::string name;
};

// The caller's word on a dynamic size.
struct Bound {
  std::string name;
  int64_t lowest, highest;
};

// Removes the next field of a line, which must be "cpu" or "cuda".
DeviceType take_device(std::string_view& line);
// The same for a list of sizes, as "[2,3]".
Dims take_list(std::string_view& line);

struct Manifest {
  // Throws a Format error that names the line, or an Input error for a bound that is the wrong way round.
  // A bound of a size that it does not have is passed over.
  explicit Manifest(std::string_view text, std::span<const Bound> bounds = {});

  // Whether a bound may have this name. One such as "ids[1]" or "0[-1]" is an input's name or position, and an axis.
  bool has_size(std::string_view size) const;
  // Of the names of a tied weight, the one that the library has.
  std::string_view kept_name(std::string_view weight) const;

  int64_t version;
  std::string name;
  DeviceType device = DeviceType::CPU;
  std::vector<std::string> cpu_features;
  std::string gpu;  // what its kernels were compiled for, such as sm_80, if that is known
  std::vector<SymbolRule> symbols;
  std::vector<InputRule> inputs;
  std::vector<Guard> guards;
  int64_t outputs = 0;
  std::vector<OutputRule> output_rules;  // none, or one for each output
  std::vector<std::string> doubts;       // sizes that cannot be checked, for which a load needs the caller's bounds
  std::vector<std::string> notes;        // for `inspect`
  bool checks_itself = false;
  bool keeps_all_weights = false;  // none was baked into the code
  bool scales_weights = false;     // its only products of float32 weights and vectors are the weights of convolutions
  std::string int4_layout;         // the instruction set for which libtorch packed its int4 weights
  std::set<std::string, std::less<>> unused;           // weights of the module that the model does not read
  std::vector<std::string> calls;                      // whole lines, for the proxy executor
  std::vector<std::pair<std::string, int64_t>> teams;  // kernels ("" for all), and the threads that each has room for
  std::vector<std::string> partners;                   // the other models of its file with which it shares state
  std::optional<std::vector<Operand>> operands;        // if it is known how the weights are used
  // For the weights of which it is known: whether the model writes it. Of the rest, buffers are taken to be written.
  std::map<std::string, bool, std::less<>> written;
  std::map<std::string, std::string, std::less<>> tied;  // other names of weights, each with the kept one
  std::map<std::string, std::string, std::less<>> metadata;

 private:
  void read_line(std::string_view line);
  void read_input_line(std::string_view key, std::string_view line);
  void validate() const;
  void replace(const Bound& bound);
  const DimRule* dim_at(std::string_view place) const;
};

}  // namespace slim::runner
