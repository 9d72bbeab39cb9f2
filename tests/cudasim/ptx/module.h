#pragma once

#include <map>

#include "lexer.h"
#include "program.h"

namespace cudasim::ptx {

// What follows a state space in a declaration, up to any initialiser.
struct Declaration {
  std::string_view name;
  Type type;
  uint32_t alignment = 1;
  uint64_t size = 0;  // 0 for `name[]`
};
Declaration parse_declaration(Lexer& lexer);

// PTX text, indexed at load. A kernel is decoded, and its variables are allocated, when it is first asked for.
class Module {
 public:
  struct Function {
    bool is_kernel;
    Lexer header;  // just after `.entry` or `.func`
  };
  struct Variable {
    bool is_shared;
    Declaration declaration;
    Lexer initializer;
    uint64_t address = 0;
  };

  Module(std::string text, Memory& memory, int device);
  Module(const Module&) = delete;
  ~Module();

  int device() const { return device_; }
  const Program& kernel(std::string_view name);
  uint64_t address_of(Variable& variable);

  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Variable> variables;

 private:
  void index_function(Lexer& lexer, bool is_kernel);

  std::string text_;
  Memory& memory_;
  int device_;
  std::map<std::string_view, Program> kernels_;
};

Program decode_kernel(Module& module, const Module::Function& kernel);

}  // namespace cudasim::ptx
